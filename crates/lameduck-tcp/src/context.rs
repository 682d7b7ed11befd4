use std::{
    fmt::{self, Display, Write},
    net::SocketAddr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{self, Poll, Waker},
    time::Duration,
};

use lameduck::{CancellationToken, Guard, ShuttingDown, Summary, Tracker, Unfinished, lock};
use slab::Slab;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use crate::ledger::Intake;

/// A connection's view of the shutdown. It is cheap to clone, and the drain waits for every clone.
///
/// ```
/// use lameduck::ShuttingDown;
/// use lameduck_tcp::Context;
///
/// async fn export(table: String, cx: Context) -> Result<Option<String>, ShuttingDown> {
///     for _page in 0..1000 {
///         cx.checkpoint()?;
///     }
///     cx.spawn(async { /* write the audit record */ });
///     Ok(Some(format!("exported {table}")))
/// }
/// ```
#[derive(Clone)]
pub struct Context(Arc<Link>);

struct Link {
    intake: Intake,
    page: Arc<Page>,
    page_number: usize,
    /// The connection's own, so that waiting on it takes no shared lock.
    stopping: CancellationToken,
}

/// What one connection has done and has in hand.
pub(crate) struct Page {
    peer: Option<SocketAddr>,
    opened: Instant,
    finished: AtomicU64,
    returned: AtomicU64,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    in_hand: Slab<(String, Instant)>,
    /// The names of tickets that have ended, to be written over.
    spare_names: Vec<String>,
    ended: u64,
    awaits_idle: Option<Waker>,
}

impl Intake {
    /// Opens a page for one connection.
    pub fn admit(&self, peer: Option<SocketAddr>) -> Context {
        let opened = Instant::now();
        let work = Mutex::default();
        let page = Arc::new(Page { peer, opened, finished: 0.into(), returned: 0.into(), work });
        let page_number = lock(&self.shared.book).open.insert(Arc::clone(&page));
        let stopping = self.shared.stopping.child_token();
        Context(Arc::new(Link { intake: self.clone(), page, page_number, stopping }))
    }
}

impl Context {
    /// The caller's address. A Unix socket has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.page.peer
    }

    /// Fires when the server is paused: finish what is in hand and hang up.
    pub fn stopping(&self) -> CancellationToken {
        self.0.stopping.child_token()
    }

    /// An error once the server is paused. Return it, and the caller is told to go elsewhere.
    pub fn checkpoint(&self) -> Result<(), ShuttingDown> {
        if self.0.stopping.is_cancelled() { Err(ShuttingDown) } else { Ok(()) }
    }

    /// Fires shortly before the server's deadline: save progress now.
    pub fn expiring(&self) -> CancellationToken {
        self.0.intake.shared.gate.expiring()
    }

    /// Resolves at the [cutoff](crate::Listener::cutoff), when nothing more should be started.
    pub async fn cutoff(&self) {
        self.0.stopping.cancelled().await;
        // The token can fire just before the gate is paused.
        sleep_until(self.0.intake.shared.pause()).await;
    }

    /// Whether the [cutoff](crate::Listener::cutoff) has passed.
    #[inline]
    pub fn is_past_cutoff(&self) -> bool {
        self.0.intake.shared.cutoff_at.get().is_some_and(|&cutoff| Instant::now() >= cutoff)
    }

    /// Admits more work, even during the drain. The reply does not wait for it.
    pub fn child(&self) -> Guard {
        self.0.intake.pass.admit()
    }

    /// Spawns a [child](Self::child) task, which is aborted if it outlives the deadline.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.child().into_task(future)
    }

    /// The process's tracker.
    pub fn tracker(&self) -> &Tracker {
        self.0.intake.shared.gate.tracker()
    }

    /// Counts one request until the ticket is dropped. Should the deadline cut it, the logs and the
    /// report call it `name`, so leave payloads and credentials out of that.
    pub fn begin(&self, name: impl Display) -> Ticket {
        let (began, mut work) = (Instant::now(), lock(&self.0.page.work));
        let mut text = work.spare_names.pop().unwrap_or_default();
        text.clear();
        // A name that fails to print is only the shorter for it.
        let _ = write!(text, "{name}");
        let line = work.in_hand.insert((text, began));
        drop(work);
        Ticket { line, _guard: self.child(), cx: self.clone() }
    }

    /// Adds to the requests that the report shows as finished.
    pub fn count_finished(&self, requests: u64) {
        self.0.page.finished.fetch_add(requests, Relaxed);
    }

    /// Adds to the requests that the report shows as returned: refused, for a peer to serve.
    pub fn count_returned(&self, requests: u64) {
        self.0.page.returned.fetch_add(requests, Relaxed);
    }

    /// Shortens a wait for a caller that is owed nothing to half of the time that is left, so that
    /// no series of them misses the deadline.
    #[doc(hidden)]
    pub fn affordable(&self, wait: Duration) -> Duration {
        self.0.intake.shared.affordable(wait)
    }

    /// How many tickets have ended, unless one is out.
    #[doc(hidden)]
    pub fn idle_after(&self) -> Option<u64> {
        let work = lock(&self.0.page.work);
        work.in_hand.is_empty().then_some(work.ended)
    }

    /// Ready when no ticket is out. Only one task may wait.
    #[doc(hidden)]
    pub fn poll_idle(&self, task: &mut task::Context<'_>) -> Poll<()> {
        let mut work = lock(&self.0.page.work);
        if work.in_hand.is_empty() {
            return Poll::Ready(());
        }
        work.awaits_idle = Some(task.waker().clone());
        Poll::Pending
    }

    #[doc(hidden)]
    pub fn downgrade(&self) -> WeakContext {
        WeakContext(Arc::downgrade(&self.0))
    }

    /// Like `checkpoint`, without the lock. It is true by the time `cutoff` has seen the pause.
    pub(crate) fn is_paused(&self) -> bool {
        self.0.intake.shared.paused_at.get().is_some()
    }

    /// Whether the connection was opened so close to the pause that its first request raced it.
    pub(crate) fn raced_the_pause(&self) -> bool {
        let shared = &self.0.intake.shared;
        shared.paused_at.get().is_some_and(|&paused| paused < self.0.page.opened + shared.cutoff)
    }

    pub(crate) fn gate_name(&self) -> &str {
        self.0.intake.shared.gate.name()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut book = lock(&self.intake.shared.book);
        book.open.remove(self.page_number).add_counts(&mut book.closed);
    }
}

/// A [`Context`] that does not hold the drain.
#[derive(Clone, Debug)]
pub struct WeakContext(Weak<Link>);

impl WeakContext {
    /// The context, unless it has drained.
    pub fn upgrade(&self) -> Option<Context> {
        self.0.upgrade().map(Context)
    }
}

/// A request in hand, from [`Context::begin`].
#[must_use = "the request is no longer counted once its ticket is dropped"]
#[derive(Debug)]
pub struct Ticket {
    line: usize,
    _guard: Guard,
    cx: Context,
}

impl Ticket {
    /// The connection that the request came on.
    pub fn context(&self) -> &Context {
        &self.cx
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut work = lock(&self.cx.0.page.work);
        let (name, _) = work.in_hand.remove(self.line);
        work.spare_names.push(name);
        work.ended += 1;
        let waiter = if work.in_hand.is_empty() { work.awaits_idle.take() } else { None };
        drop(work);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}

impl Page {
    pub(crate) fn in_hand(&self) -> usize {
        lock(&self.work).in_hand.len()
    }

    pub(crate) fn add_counts(&self, summary: &mut Summary) {
        summary.finished += self.finished.load(Relaxed);
        summary.returned += self.returned.load(Relaxed);
    }

    pub(crate) fn add_names(&self, summary: &mut Summary, even_if_idle: bool) {
        let from = self.peer.map(|peer| format!(" from {peer}")).unwrap_or_default();
        let mut add = |name: &str, since: Instant| {
            let name = format!("{name}{from}");
            summary.unfinished.push(Unfinished { name, age: since.elapsed() });
        };
        let work = lock(&self.work);
        work.in_hand.iter().for_each(|(_, (name, since))| add(name, *since));
        if work.in_hand.is_empty() && even_if_idle {
            add("a connection", self.opened);
        }
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page").field("peer", &self.peer).finish_non_exhaustive()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.gate_name()).field(&self.peer_addr()).finish()
    }
}
