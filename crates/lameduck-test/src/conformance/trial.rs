//! One queue, the consumers that come and go on it, and the final count.

use std::{cell::Cell, time::Duration};

use lameduck::{BoxError, CancellationToken};
use tokio::sync::watch;

use super::{
    Fixture, PATIENCE, Work, ensure, patiently,
    service::Service,
    work::{Journal, Script},
};

pub(super) struct Trial<F> {
    pub(super) fixture: F,
    pub(super) journal: watch::Sender<Journal>,
    published: Cell<u64>,
}

impl<F: Fixture> Trial<F> {
    pub(super) fn new(fixture: F) -> Self {
        Self { fixture, journal: watch::Sender::default(), published: Cell::new(0) }
    }

    pub(super) fn spawn(&self, script: Script, drain: Duration) -> Result<Service, BoxError> {
        let release = CancellationToken::new();
        let work = Work { script, journal: self.journal.clone(), release: release.clone() };
        Service::spawn(self.fixture.gate(work), release, drain)
    }

    pub(super) async fn start(&self, script: Script) -> Result<Service, BoxError> {
        self.spawn(script, PATIENCE)?.started().await
    }

    pub(super) async fn publish(&self, count: u64) -> Result<(), BoxError> {
        let first = self.published.replace(self.published.get() + count);
        patiently("the fixture to publish", self.fixture.publish(first..first + count)).await?
    }

    /// Publishes, and waits until a handler has started, or is busy with what a predecessor left.
    pub(super) async fn occupy(&self, count: u64) -> Result<(), BoxError> {
        let before = self.journal.borrow().starts;
        self.publish(count).await?;
        self.until("a handler to start", |journal| journal.starts > before.min(journal.finishes))
            .await
    }

    async fn until(&self, what: &str, holds: impl Fn(&Journal) -> bool) -> Result<(), BoxError> {
        let mut journal = self.journal.subscribe();
        patiently(what, journal.wait_for(holds)).await??;
        Ok(())
    }

    pub(super) fn undone(&self) -> Vec<u64> {
        let journal = self.journal.borrow();
        (0..self.published.get()).filter(|id| !journal.done.contains_key(id)).collect()
    }

    pub(super) fn ensure_none_cut(&self) -> Result<(), BoxError> {
        let Journal { starts, finishes, .. } = *self.journal.borrow();
        ensure(starts == finishes, || format!("{} handlers were cut", starts - finishes))
    }

    /// Lets a successor finish the rest. Every message must then be done once, and gone.
    pub(super) async fn conclude(&self) -> Result<(), BoxError> {
        if self.fixture.redelivers() {
            let successor = self.start(Script::Finish).await?;
            // What comes again comes before this.
            self.publish(1).await?;
            let all = self.published.get() as usize;
            // The count below says more than a timeout would.
            let _ = self.until("the successor", |journal| journal.done.len() >= all).await;
            successor.stop_cleanly().await?;
        }
        let undone = self.undone();
        ensure(undone.is_empty(), || format!("messages {undone:?} were lost or stranded"))?;
        let repeats = |(&id, &times): (&u64, &u32)| (times > 1).then_some(id);
        let repeated = Vec::from_iter(self.journal.borrow().done.iter().filter_map(repeats));
        ensure(repeated.is_empty(), || format!("messages {repeated:?} were repeated"))?;
        let left = patiently("the fixture to count", self.fixture.leftovers()).await??;
        ensure(left == 0, || format!("the broker still has {left} messages that are done"))
    }
}
