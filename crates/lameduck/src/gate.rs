use std::{fmt, time::Duration};

use futures_util::future::BoxFuture;

use crate::{BoxError, GateContext, catch_panic};

/// A source of work that can be drained: a consumer, a server, a schedule.
///
/// The lifecycle calls [`pause`](Self::pause), waits until nothing is owed, and calls
/// [`close`](Self::close). Those and [`active_count`](Self::active_count) are all that a gate must
/// write.
///
/// ```
/// use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
/// use lameduck::{BoxError, Lameduck, ShutdownGate};
///
/// #[derive(Default)]
/// struct Uploads {
///     paused: AtomicBool,
///     running: AtomicUsize,
/// }
///
/// impl ShutdownGate for Uploads {
///     async fn pause(&self) -> Result<(), BoxError> {
///         self.paused.store(true, SeqCst);
///         Ok(())
///     }
///
///     fn active_count(&self) -> usize {
///         self.running.load(SeqCst)
///     }
///
///     async fn close(&self) -> Result<(), BoxError> {
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let duck = Lameduck::embedded().trigger(async {}).build()?;
/// duck.add("uploads", Uploads::default());
/// assert!(duck.run().await.is_clean());
/// # Ok(()) }
/// ```
///
/// # The contract
///
/// - `pause` and `close` may be called more than once, and on a gate whose `start` never ran or was
///   cancelled. `close` is called even if `pause` failed or the deadline passed.
/// - Neither needs a timeout. The lifecycle drops a future that overruns the budget, and reports it.
/// - A zero from `active_count` is believed only after `pause` has returned, and is final.
///
/// # Ways to get it wrong
///
/// - **Checking a flag, then counting.** Work that read "not paused" can be counted after the drain
///   saw zero. Count first and check after, or let a [`Guard`](crate::Guard) from
///   [`GateContext::label`] make it one decision.
/// - **Counting only running handlers.** A message is owed until its acknowledgement is certain.
/// - **Closing the transport in `pause`.** Running work still has to acknowledge and publish.
/// - **Acknowledging in `close` what did not finish.** After a missed deadline some work is cut.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a gate",
    note = "a consumer or a schedule becomes one with `.handle(..)`, and a relay with `.publish(..)`"
)]
pub trait ShutdownGate: Send + Sync + 'static {
    /// Stops taking new work. Acknowledging and publishing keep working.
    fn pause(&self) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Work still owed: running, waiting for its acknowledgement to be confirmed, or yet to arrive.
    ///
    /// The drain first waits for the guards under the gate's [label](GateContext::label), which wake
    /// it, and then polls this every millisecond. It must not block.
    fn active_count(&self) -> usize;

    /// Makes the last acknowledgements certain, then lets go of the transport.
    fn close(&self) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Starts taking work. The process is ready once this has returned for every gate.
    ///
    /// An error stops the process. The future is dropped if the shutdown begins first.
    fn start(&self, cx: GateContext) -> impl Future<Output = Result<(), BoxError>> + Send {
        drop(cx);
        async { Ok(()) }
    }

    /// Decides when the gate is paused.
    fn role(&self) -> Role {
        Role::Consumer
    }

    /// What became of the gate's work, for the logs and the [`Report`](crate::Report).
    fn summary(&self) -> Summary {
        Summary::default()
    }
}

/// Decides when a gate is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It fetches its own work, and is paused as soon as the shutdown begins.
    Consumer,
    /// Others send it work, so it serves on until the notice has given them time to stop.
    Server,
}

/// What became of a gate's work since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Work that was done.
    pub finished: u64,
    /// Work that went back to where it came from, for a peer to do.
    pub returned: u64,
    /// Work that was not done and that nobody will deliver again.
    pub lost: u64,
    /// Work in hand, oldest first. In a report, what the deadline cut.
    pub unfinished: Vec<Unfinished>,
}

/// A message or request in hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfinished {
    /// What an operator would look it up by. Never its payload.
    pub name: String,
    /// The time since it arrived.
    pub age: Duration,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (age {:.1?})", self.name, self.age)
    }
}

/// [`ShutdownGate`] behind a pointer, with panics turned into errors.
pub(crate) trait AnyGate: Send + Sync {
    fn start(&self, cx: GateContext) -> BoxFuture<'_, Result<(), BoxError>>;
    fn pause(&self) -> BoxFuture<'_, Result<(), BoxError>>;
    fn close(&self) -> BoxFuture<'_, Result<(), BoxError>>;
    fn active_count(&self) -> usize;
    fn role(&self) -> Role;
    fn summary(&self) -> Summary;
}

impl<G: ShutdownGate> AnyGate for G {
    fn start(&self, cx: GateContext) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(catch_panic(async { ShutdownGate::start(self, cx).await }))
    }

    fn pause(&self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(catch_panic(async { ShutdownGate::pause(self).await }))
    }

    fn close(&self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(catch_panic(async { ShutdownGate::close(self).await }))
    }

    fn active_count(&self) -> usize {
        ShutdownGate::active_count(self)
    }

    fn role(&self) -> Role {
        ShutdownGate::role(self)
    }

    fn summary(&self) -> Summary {
        ShutdownGate::summary(self)
    }
}
