use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{BoxError, Cause, Label, Tracker, catch_panic, error::describe};

/// A gate's link to the lifecycle, given to [`ShutdownGate::start`](crate::ShutdownGate::start).
///
/// ```
/// use lameduck::{BoxError, GateContext};
/// # async fn next_job() -> Result<(), BoxError> { Ok(()) }
/// # async fn run_job(job: ()) {}
///
/// fn start(cx: &GateContext) -> Result<impl Future + use<>, BoxError> {
///     let (pass, stopping) = (cx.label().pass()?, cx.stopping());
///     Ok(cx.supervise(async move {
///         while !stopping.is_cancelled() {
///             // A job that arrives after the pause is still admitted, and awaited.
///             let job = next_job().await?;
///             pass.admit().into_task(run_job(job));
///         }
///         Ok(())
///     }))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct GateContext(pub(crate) Arc<Link>);

#[derive(Debug)]
pub(crate) struct Link {
    tracker: Tracker,
    label: Label,
    pub(crate) stopping: CancellationToken,
    pub(crate) expiring: CancellationToken,
    pub(crate) deadline: OnceLock<Instant>,
    pub(crate) error: OnceLock<String>,
    pub(crate) follows: AtomicBool,
}

impl GateContext {
    pub(crate) fn new(tracker: &Tracker, name: &str) -> Self {
        Self(Arc::new(Link {
            tracker: tracker.clone(),
            label: tracker.0.work.get(name).clone(),
            stopping: CancellationToken::new(),
            expiring: tracker.expiring(),
            deadline: OnceLock::new(),
            error: OnceLock::new(),
            follows: AtomicBool::new(false),
        }))
    }

    /// The name that the gate was added under.
    pub fn name(&self) -> &str {
        self.0.label.name()
    }

    /// The gate's count in the tracker. The gate has drained only once this is zero.
    pub fn label(&self) -> &Label {
        &self.0.label
    }

    /// The process's tracker.
    pub fn tracker(&self) -> &Tracker {
        &self.0.tracker
    }

    /// Whether the gate is paused [after](crate::GateOptions::after) another, and so owes the work
    /// that the other left for it.
    pub fn follows_another(&self) -> bool {
        self.0.follows.load(Ordering::Relaxed)
    }

    /// Fires just before this gate is paused.
    pub fn stopping(&self) -> CancellationToken {
        self.0.stopping.child_token()
    }

    /// Fires shortly before this gate's deadline.
    pub fn expiring(&self) -> CancellationToken {
        self.0.expiring.child_token()
    }

    /// When this gate's work is abandoned. There is no deadline until the shutdown has begun.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline.get().copied()
    }

    /// Reports a fault that the gate cannot mend. The shutdown begins, and the exit is non-zero.
    pub fn fail(&self, error: impl Into<BoxError>) {
        let error = describe(&*error.into());
        // Recorded first, in case the log blocks.
        self.0.error.get_or_init(|| error.clone());
        self.0.tracker.begin(Cause::GateFailed(self.name().to_owned()));
        tracing::error!(gate = self.name(), "{error}");
    }

    /// Spawns the gate's main loop. The gate [fails](Self::fail) if the loop returns an error,
    /// panics, or ends before the shutdown has begun.
    ///
    /// The loop is not counted, and the deadline does not abort it, so it can still serve `close`.
    /// Await the handle there, so that a late failure reaches the report. Dropping it aborts the loop.
    pub fn supervise<F>(&self, main_loop: F) -> AbortOnDropHandle<()>
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let cx = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            match catch_panic(main_loop).await {
                Ok(()) if cx.tracker().is_shutting_down() => {}
                Ok(()) => cx.fail("it ended without being asked to"),
                Err(error) => cx.fail(error),
            }
        }))
    }
}
