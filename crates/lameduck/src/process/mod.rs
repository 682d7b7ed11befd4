//! The thread that catches signals and ends the process.
//!
//! It has a runtime of its own and never logs, so that neither a blocked runtime nor a full log
//! pipe can stop it.

mod signals;
mod watchdog;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use futures_util::future::OptionFuture;
use tokio::runtime::{self, Handle, Runtime};

use self::signals::Signals;
use crate::{SetupError, duck::Shared};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Duties {
    pub(crate) signals: bool,
    pub(crate) watchdog: bool,
}

/// Starts the thread, and returns once signals are being caught.
pub(crate) fn watch(duties: Duties, shared: &Arc<Shared>) -> Result<(), SetupError> {
    static SIGNALS_TAKEN: AtomicBool = AtomicBool::new(false);

    if !duties.signals && !duties.watchdog {
        return Ok(());
    }
    let service = Handle::try_current().map_err(|_| SetupError::NoRuntime)?;
    if duties.signals && SIGNALS_TAKEN.swap(true, Ordering::Relaxed) {
        return Err(SetupError::SignalsTaken);
    }

    let shared = Arc::clone(shared);
    let (failure, set_up) = mpsc::channel();
    thread::Builder::new().name("lameduck".into()).spawn(move || {
        let (runtime, signals) = match prepare(duties) {
            Ok(prepared) => prepared,
            Err(error) => return drop(failure.send(error)),
        };
        drop(failure);
        let tracker = &shared.lifecycle.tracker;
        let signals = OptionFuture::from(signals.map(|signals| signals.forward_to(tracker)));
        let watchdog = duties.watchdog.then(|| watchdog::guard(&shared, &service));
        runtime.block_on(async { tokio::join!(signals, OptionFuture::from(watchdog)) });
    })?;
    set_up.recv().map_or(Ok(()), |error| Err(error.into()))
}

fn prepare(duties: Duties) -> io::Result<(Runtime, Option<Signals>)> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let signals = runtime.block_on(async { duties.signals.then(Signals::catch).transpose() })?;
    Ok((runtime, signals))
}
