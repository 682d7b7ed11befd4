use std::{error::Error, io, iter, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;

/// Any error. Gates and hooks fail with this.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Why a [`Lameduck`](crate::Lameduck) could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// An environment variable does not hold a number of milliseconds.
    #[error("{name}={value:?} is not a whole number of milliseconds, such as 25000")]
    Variable {
        /// The variable's name.
        name: &'static str,
        /// What it held.
        value: String,
    },
    /// A part of the time budget is zero or absurdly long.
    #[error("the {setting} is {value:?}, but must be between 1 ms and 30 days")]
    OutOfRange {
        /// The setting and its environment variable.
        setting: &'static str,
        /// Its value.
        value: Duration,
    },
    /// The notice would use up the time for draining.
    #[error(
        "the notice (SHUTDOWN_NOTICE_MS) is {notice:?}, but must be shorter than {:?} to fit in \
         the drain timeout (SHUTDOWN_DRAIN_TIMEOUT_MS) of {drain:?}",
        crate::settings::expiring_after(*.drain)
    )]
    NoticeTooLong {
        /// The notice.
        notice: Duration,
        /// The drain timeout.
        drain: Duration,
    },
    /// Another `Lameduck` in this process catches the signals.
    #[error("another Lameduck owns the signals; build this one with `Lameduck::embedded()`")]
    SignalsTaken,
    /// Signals or the watchdog were asked for outside a Tokio runtime.
    #[error("a Lameduck with signals or a watchdog must be built inside a Tokio runtime")]
    NoRuntime,
    /// The operating system refused a thread or a signal handler.
    #[error("could not start the signal thread")]
    SignalThread(#[from] io::Error),
}

/// Runs a fallible future, and turns a panic in it into an error.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let result: Result<(), _> = lameduck::catch_panic(async { panic!("no such row") }).await;
/// assert_eq!(result.unwrap_err().to_string(), "panicked: no such row");
/// # }
/// ```
pub fn catch_panic<T>(
    future: impl Future<Output = Result<T, BoxError>>,
) -> impl Future<Output = Result<T, BoxError>> {
    AssertUnwindSafe(future).catch_unwind().map(|caught| {
        caught.unwrap_or_else(|panic| {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let text = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
            Err(format!("panicked: {}", text.unwrap_or("(no message)")).into())
        })
    })
}

pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// The error and its causes on one line.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    chain(error).skip(1).map(ToString::to_string).fold(error.to_string(), |line, cause| {
        // Many errors quote their cause themselves.
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    })
}
