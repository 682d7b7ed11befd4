use std::{fmt, sync::Arc};

use lameduck::{CancellationToken, GateContext, Guard, ShuttingDown};
use tokio::task::JoinHandle;

/// What a handler gets beside its message: the consumer's state, and the shutdown's progress.
///
/// The drain waits for every clone, so do not keep one beyond the work that it is for.
///
/// ```
/// use lameduck_consumer::Context;
/// # async fn export(page: u32) {}
///
/// async fn export_all(pages: u32, cx: Context) -> anyhow::Result<()> {
///     for page in 0..pages {
///         cx.checkpoint()?; // During a shutdown, the message goes to a peer.
///         export(page).await;
///     }
///     cx.spawn(async { /* an audit record, which the exit waits for */ });
///     Ok(())
/// }
/// ```
pub struct Context<S = ()> {
    /// One for each worker, so that threads do not fight over its reference count.
    shared: Arc<Shared<S>>,
    attempt: u32,
}

struct Shared<S> {
    state: Arc<S>,
    hold: Guard,
    stopping: CancellationToken,
    expiring: CancellationToken,
}

impl<S> Context<S> {
    pub(crate) fn new(state: Arc<S>, hold: Guard, gate: &GateContext) -> Self {
        let (stopping, expiring) = (gate.stopping(), gate.expiring());
        Self { shared: Arc::new(Shared { state, hold, stopping, expiring }), attempt: 0 }
    }

    pub(crate) fn for_attempt(&self, attempt: u32) -> Self {
        Self { shared: Arc::clone(&self.shared), attempt }
    }

    /// What was given to [`Consumer::state`](crate::Consumer::state).
    pub fn state(&self) -> &S {
        &self.shared.state
    }

    /// Which try this is in this process, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// An error once the consumer is paused. Return it, and the message goes back unhandled.
    pub fn checkpoint(&self) -> Result<(), ShuttingDown> {
        if self.shared.stopping.is_cancelled() { Err(ShuttingDown) } else { Ok(()) }
    }

    /// Fires when the consumer is paused.
    pub fn stopping(&self) -> CancellationToken {
        self.shared.stopping.child_token()
    }

    /// Fires shortly before the deadline: save progress now.
    pub fn expiring(&self) -> CancellationToken {
        self.shared.expiring.child_token()
    }

    /// Admits more work, even during the drain. The acknowledgement does not wait for it.
    pub fn child(&self) -> Guard {
        self.shared.hold.child()
    }

    /// Spawns a [child](Self::child) task, which is aborted if it outlives the deadline.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.shared.hold.spawn(future)
    }
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        self.for_attempt(self.attempt)
    }
}

impl<S> fmt::Debug for Context<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
