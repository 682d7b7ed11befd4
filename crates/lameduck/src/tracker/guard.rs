use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::task::JoinHandle;

use super::{
    account::Account,
    count::{HOLD, WORK},
    sync::STRIPES,
};
use crate::ShuttingDown;

/// Admitted work. The drain waits until it is dropped.
///
/// Taking and dropping one is two atomic operations, with no lock and no allocation.
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// # let tracker = duck.tracker();
/// let guard = tracker.admit("export")?;
/// // A child is never refused, even in the middle of the drain.
/// guard.spawn(async { /* write the audit record */ }).await?;
/// # Ok(()) }
/// ```
#[must_use = "the work is no longer counted once its guard is dropped"]
pub struct Guard {
    account: &'static Account,
    stripe: usize,
    amount: u64,
}

impl Guard {
    #[inline]
    pub(super) fn admit(account: &'static Account) -> Result<Self, ShuttingDown> {
        Self::try_new(account, thread_stripe(), WORK)
    }

    #[inline]
    fn try_new(
        account: &'static Account,
        stripe: usize,
        amount: u64,
    ) -> Result<Self, ShuttingDown> {
        let admitted = account.count.try_add(stripe, amount);
        if admitted { Ok(Self { account, stripe, amount }) } else { Err(ShuttingDown) }
    }

    #[inline]
    fn beside(&self, amount: u64) -> Self {
        // On any other stripe, a scan could miss both the parent and the child.
        self.account.count.add(self.stripe, amount);
        Self { account: self.account, stripe: self.stripe, amount }
    }

    /// Admits more work under the same label. The child may outlive its parent.
    #[inline]
    pub fn child(&self) -> Self {
        self.beside(WORK)
    }

    /// Spawns a child task. It is aborted if it outlives the drain deadline.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as [`tokio::spawn`] does.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.child().into_task(future)
    }

    /// Like [`spawn`](Self::spawn), but moves this guard into the task instead of a child.
    pub fn into_task<F>(self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.account.tasks.spawn(self, future)
    }

    /// Makes this guard show in the counts as `pieces` of work. At zero it still holds the drain.
    ///
    /// A gate that receives work in bulk can keep one guard instead of one for each piece.
    pub fn count_as(&mut self, pieces: u32) {
        *self = self.beside(HOLD + u64::from(pieces) * WORK);
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        self.account.count.remove(self.stripe, self.amount);
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("pieces", &(self.amount / WORK)).finish_non_exhaustive()
    }
}

/// A gate's right to admit what it still owes after public admission has closed.
///
/// The drain waits until it is dropped, so drop it as soon as nothing more can arrive.
///
/// ```
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// let label = duck.tracker().label("api");
/// let pass = label.pass()?;
/// let connection = pass.hold();
/// let request = connection.child();
/// assert_eq!(label.active_count(), 1);
/// # anyhow::Ok(())
/// ```
#[must_use = "a pass admits work only while it is kept"]
pub struct Pass {
    /// One hold for each stripe, so that every thread admits on its own.
    holds: Vec<Guard>,
}

impl Pass {
    pub(super) fn new(account: &'static Account) -> Result<Self, ShuttingDown> {
        let holds = (0..STRIPES).map(|stripe| Guard::try_new(account, stripe, HOLD));
        Ok(Self { holds: holds.collect::<Result<_, _>>()? })
    }

    /// Admits one piece of work.
    #[inline]
    pub fn admit(&self) -> Guard {
        self.holds[thread_stripe()].beside(WORK)
    }

    /// A guard that holds the drain and can have children, but does not show in the counts: for
    /// an open connection, or an idle worker.
    pub fn hold(&self) -> Guard {
        self.holds[thread_stripe()].beside(HOLD)
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").finish_non_exhaustive()
    }
}

#[inline]
fn thread_stripe() -> usize {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS_SEEN.fetch_add(1, Ordering::Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}
