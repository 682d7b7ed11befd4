//! The part of a server's gate that knows no protocol: its phase, and who is owed what.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use lameduck::{BoxError, CancellationToken, GateContext, Pass, Summary, lock};
use slab::Slab;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::context::Page;

/// How long after the pause a request that raced it is still served.
pub const DEFAULT_CUTOFF: Duration = Duration::from_millis(300);
/// Longer than any drain, and short enough to add to an instant.
const LONGEST_CUTOFF: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Everything in a server's [`ShutdownGate`](lameduck::ShutdownGate) but what it starts.
#[derive(Debug, Default)]
pub struct Ledger {
    shared: OnceLock<Arc<Shared>>,
    main_loop: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) gate: GateContext,
    pub(crate) stopping: CancellationToken,
    pub(crate) cutoff: Duration,
    pub(crate) paused_at: OnceLock<Instant>,
    pub(crate) cutoff_at: OnceLock<Instant>,
    pub(crate) book: Mutex<Book>,
}

impl Shared {
    /// Notes the pause, and returns the time of the cutoff.
    pub(crate) fn pause(&self) -> Instant {
        let paused = *self.paused_at.get_or_init(Instant::now);
        *self.cutoff_at.get_or_init(|| paused + self.affordable(self.cutoff))
    }

    pub(crate) fn affordable(&self, wait: Duration) -> Duration {
        self.gate.deadline().map_or(wait, |deadline| wait.min((deadline - Instant::now()) / 2))
    }
}

/// A page for each connection, so that requests share no lock.
#[derive(Debug, Default)]
pub(crate) struct Book {
    pub(crate) open: Slab<Arc<Page>>,
    /// The counts of the connections that are gone.
    pub(crate) closed: Summary,
}

/// The right to take on connections. The drain waits until it is dropped.
#[derive(Clone, Debug)]
pub struct Intake {
    pub(crate) shared: Arc<Shared>,
    pub(crate) pass: Arc<Pass>,
}

impl Ledger {
    /// Spawns the server's main loop.
    pub fn start<F>(
        &self,
        gate: GateContext,
        cutoff: Duration,
        main_loop: impl FnOnce(Intake) -> F,
    ) -> Result<(), BoxError>
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let pass = Arc::new(gate.label().pass()?);
        let shared = self.shared.get_or_init(|| {
            Arc::new(Shared {
                stopping: gate.stopping(),
                gate: gate.clone(),
                cutoff: cutoff.min(LONGEST_CUTOFF),
                paused_at: OnceLock::new(),
                cutoff_at: OnceLock::new(),
                book: Mutex::default(),
            })
        });
        let main_loop = main_loop(Intake { shared: Arc::clone(shared), pass });
        *lock(&self.main_loop) = Some(gate.supervise(main_loop));
        Ok(())
    }

    /// Starts the clock for the cutoff, and tells the main loop and every connection.
    pub fn pause(&self) {
        if let Some(shared) = self.shared.get() {
            shared.pause();
            shared.stopping.cancel();
        }
    }

    /// Ends the main loop.
    pub async fn close(&self) {
        self.pause();
        let main_loop = lock(&self.main_loop).take();
        if let Some(main_loop) = main_loop {
            main_loop.abort();
            // A failure has been reported by then.
            let _ = main_loop.await;
        }
    }

    /// The requests in hand and, once paused, the connections that have none.
    pub fn active_count(&self) -> usize {
        let Some(shared) = self.shared.get() else { return 0 };
        let least = usize::from(shared.paused_at.get().is_some());
        lock(&shared.book).open.iter().map(|(_, page)| page.in_hand().max(least)).sum()
    }

    /// Names what [`active_count`](Self::active_count) counts.
    pub fn summary(&self) -> Summary {
        let Some(shared) = self.shared.get() else { return Summary::default() };
        let book = lock(&shared.book);
        let mut summary = book.closed.clone();
        for (_, page) in &book.open {
            page.add_counts(&mut summary);
            page.add_names(&mut summary, shared.paused_at.get().is_some());
        }
        summary.unfinished.sort_by_key(|work| std::cmp::Reverse(work.age));
        summary
    }
}

/// What a builder sets up and `start`, which has only `&self`, takes.
#[derive(Debug)]
pub struct Once<T>(Mutex<Option<T>>);

impl<T> Once<T> {
    /// Keeps `value` until it is taken.
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    /// Changes the value, if it is still there.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Once<U> {
        Once(Mutex::new(self.take().ok().map(change)))
    }

    /// Fails the second time.
    pub fn take(&self) -> Result<T, BoxError> {
        lock(&self.0).take().ok_or_else(|| "a server can be started only once".into())
    }
}

/// Writes every method of `ShutdownGate` but `start`, for a type with a field `ledger`.
#[doc(hidden)]
#[macro_export]
macro_rules! drained_by_ledger {
    () => {
        async fn pause(&self) -> Result<(), lameduck::BoxError> {
            self.ledger.pause();
            Ok(())
        }

        fn active_count(&self) -> usize {
            self.ledger.active_count()
        }

        async fn close(&self) -> Result<(), lameduck::BoxError> {
            self.ledger.close().await;
            Ok(())
        }

        fn role(&self) -> lameduck::Role {
            lameduck::Role::Server
        }

        fn summary(&self) -> lameduck::Summary {
            self.ledger.summary()
        }
    };
}
