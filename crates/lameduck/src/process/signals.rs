use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlC, ctrl_c};

use crate::{Cause, Tracker};

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED: i32 = 130;

pub(super) struct Signals {
    #[cfg(unix)]
    terminate: Signal,
    #[cfg(unix)]
    interrupt: Signal,
    #[cfg(windows)]
    interrupt: CtrlC,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            terminate: signal(SignalKind::terminate())?,
            #[cfg(unix)]
            interrupt: signal(SignalKind::interrupt())?,
            #[cfg(windows)]
            interrupt: ctrl_c()?,
        })
    }

    pub(super) async fn forward_to(mut self, tracker: &Tracker) {
        let terminated = async {
            #[cfg(unix)]
            if self.terminate.recv().await.is_some() {
                tracker.begin(Cause::Terminate);
            }
        };
        let interrupted = async {
            self.interrupt.recv().await?;
            tracker.begin(Cause::Interrupt);
            self.interrupt.recv().await?;
            signal_hook::low_level::exit(INTERRUPTED)
        };
        let ((), _): (_, Option<()>) = tokio::join!(terminated, interrupted);
    }
}
