mod account;
mod count;
mod guard;
mod label;
mod tasks;

/// What `tests/loom.rs` replaces.
mod sync {
    pub(super) use std::sync::{Mutex, atomic::AtomicU64};
    pub(super) const STRIPES: usize = 32;
}

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::{
    guard::{Guard, Pass},
    label::Label,
};
use crate::{Cause, ShuttingDown};

/// Counts the work that the process owes, and tells that work about the shutdown.
///
/// It is a handle from [`Lameduck::tracker`](crate::Lameduck::tracker): clone it freely. New work
/// is admitted until the notice ends, and gets [`ShuttingDown`] from then on. Work that was
/// admitted can always start children through its [`Guard`].
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let duck = lameduck::Lameduck::embedded().build()?;
/// let tracker = duck.tracker();
/// assert_eq!(tracker.track("sum", async { 1 + 1 })?.await, 2);
///
/// tracker.shut_down();
/// duck.run().await;
/// assert!(tracker.track("sum", async { 1 + 1 }).is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tracker(pub(crate) Arc<State>);

#[derive(Default)]
pub(crate) struct State {
    pub(crate) work: label::Labels,
    pub(crate) exit_holds: label::Labels,
    pub(crate) started: CancellationToken,
    pub(crate) expiring: CancellationToken,
    pub(crate) drained: CancellationToken,
    stopping: CancellationToken,
    beginning: OnceLock<Beginning>,
}

/// Why and when the shutdown began.
pub(crate) struct Beginning {
    pub(crate) cause: Cause,
    pub(crate) at: Instant,
}

impl Tracker {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Admits one piece of work, which counts until the guard is dropped.
    #[inline]
    pub fn admit(&self, label: &'static str) -> Result<Guard, ShuttingDown> {
        self.0.work.get(label).admit()
    }

    /// Admits a future now. It counts until it completes or is dropped.
    pub fn track<F: Future>(
        &self,
        label: &'static str,
        future: F,
    ) -> Result<impl Future<Output = F::Output> + use<F>, ShuttingDown> {
        let guard = self.admit(label)?;
        Ok(async move {
            let _guard = guard;
            future.await
        })
    }

    /// Admits and spawns a task. It is aborted if it outlives the drain deadline.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as [`tokio::spawn`] does.
    pub fn spawn<F>(
        &self,
        label: &'static str,
        future: F,
    ) -> Result<JoinHandle<F::Output>, ShuttingDown>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Ok(self.admit(label)?.into_task(future))
    }

    /// Holds the exit, but not the drain, so that a resource's owner can close it once nothing
    /// uses it. The close budget bounds the wait. Refused once the drain is over.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let duck = lameduck::Lameduck::embedded().build()?;
    /// # let tracker = duck.tracker();
    /// let hold = tracker.hold_exit("cache")?;
    /// tokio::spawn(async move {
    ///     tracker.drained().await;
    ///     // Write the cache out, then let the process go.
    ///     drop(hold);
    /// });
    /// # Ok(()) }
    /// ```
    pub fn hold_exit(&self, name: &'static str) -> Result<Guard, ShuttingDown> {
        self.0.exit_holds.get(name).admit()
    }

    /// The count named `name`, which lasts as long as the tracker.
    pub fn label(&self, name: &'static str) -> Label {
        self.0.work.get(name).clone()
    }

    /// Every label so far, the gates' included.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.0.work.iter()
    }

    /// The work under all labels.
    pub fn active_count(&self) -> usize {
        self.labels().map(Label::active_count).sum()
    }

    /// Begins the shutdown, as a signal would. Later calls change nothing.
    pub fn shut_down(&self) {
        self.begin(Cause::Requested);
    }

    /// Whether the shutdown has begun.
    #[inline]
    pub fn is_shutting_down(&self) -> bool {
        self.0.beginning.get().is_some()
    }

    /// Whether every gate has started and the shutdown has not begun: the answer to a readiness
    /// probe.
    pub fn is_ready(&self) -> bool {
        self.0.started.is_cancelled() && !self.is_shutting_down()
    }

    /// Resolves once every gate has started, or with an error if the shutdown comes first.
    pub async fn started(&self) -> Result<(), ShuttingDown> {
        tokio::select! {
            biased;
            () = self.0.started.cancelled() => Ok(()),
            () = self.0.stopping.cancelled() => Err(ShuttingDown),
        }
    }

    /// Fires when the shutdown begins: a long loop should leave at its next checkpoint.
    pub fn stopping(&self) -> CancellationToken {
        self.0.stopping.child_token()
    }

    /// Fires shortly before the drain deadline: save progress now.
    pub fn expiring(&self) -> CancellationToken {
        self.0.expiring.child_token()
    }

    /// Resolves when nothing is owed or the deadline has passed, and never before the shutdown.
    pub async fn drained(&self) {
        self.0.drained.cancelled().await;
    }

    pub(crate) fn begin(&self, cause: Cause) {
        self.0.beginning.get_or_init(|| Beginning { cause, at: Instant::now() });
        self.0.stopping.cancel();
    }

    pub(crate) async fn beginning(&self) -> &Beginning {
        self.0.stopping.cancelled().await;
        self.0.beginning.wait()
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker")
            .field("shutting_down", &self.is_shutting_down())
            .field("labels", &self.labels().collect::<Vec<_>>())
            .finish()
    }
}
