use std::{fmt, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{Lameduck, SetupError, process::Duties, settings::Settings};

/// Settings for a [`Lameduck`]. Environment variables override what is set here.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let duck = lameduck::Lameduck::builder()
///     .grace_period(Duration::from_secs(10)) // What `docker stop` allows.
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder {
    settings: Settings,
    duties: Duties,
    reads_env: bool,
    trigger: Option<BoxFuture<'static, ()>>,
}

impl Builder {
    pub(crate) fn new(owns_process: bool) -> Self {
        Self {
            settings: Settings::new(),
            duties: Duties { signals: owns_process, watchdog: owns_process },
            reads_env: owns_process,
            trigger: None,
        }
    }

    /// Derives the drain and close timeouts from the time that the platform allows between SIGTERM
    /// and SIGKILL. The default is Kubernetes' 30 s.
    pub fn grace_period(self, grace: Duration) -> Self {
        Self { settings: self.settings.within(grace), ..self }
    }

    /// The time from the signal until unfinished work is abandoned, notice included. The default
    /// is 25 s. `SHUTDOWN_DRAIN_TIMEOUT_MS` overrides it.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain = timeout;
        self
    }

    /// The time for closing gates and running hooks, after the drain. The default is 3 s.
    /// `SHUTDOWN_CLOSE_TIMEOUT_MS` overrides it.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close = timeout;
        self
    }

    /// How long servers go on serving after readiness fails. The default is 5 s (at most a quarter
    /// of the drain timeout) under Kubernetes when there is a server gate, and otherwise none.
    /// `SHUTDOWN_NOTICE_MS` overrides it.
    pub fn notice(mut self, notice: Duration) -> Self {
        self.settings.notice = Some(notice);
        self
    }

    /// Whether SIGTERM and SIGINT (Ctrl-C on Windows) begin the shutdown. A second Ctrl-C then
    /// exits at once, with code 130.
    pub fn signals(mut self, catch: bool) -> Self {
        self.duties.signals = catch;
        self
    }

    /// Whether lameduck may end the process: with code 1 when the budget runs out, and with the
    /// report's code when the shutdown finishes before [`Lameduck::run`] was even called.
    pub fn watchdog(mut self, armed: bool) -> Self {
        self.duties.watchdog = armed;
        self
    }

    /// Whether the environment is read.
    pub fn env(self, reads_env: bool) -> Self {
        Self { reads_env, ..self }
    }

    /// Also begins the shutdown when `trigger` resolves. It is polled by [`Lameduck::run`].
    pub fn trigger(self, trigger: impl Future + Send + 'static) -> Self {
        Self { trigger: Some(trigger.map(drop).boxed()), ..self }
    }

    /// Checks the settings. Signals are caught from here on.
    pub fn build(mut self) -> Result<Lameduck, SetupError> {
        if self.reads_env {
            self.settings = self.settings.overridden_by(std::env::var_os)?;
        }
        Lameduck::new(self.settings.validated()?, self.duties, self.trigger)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("duties", &self.duties)
            .finish_non_exhaustive()
    }
}
