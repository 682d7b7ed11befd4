use std::{
    fmt,
    sync::{Arc, Mutex},
};

use lameduck::{BoxError, CancellationToken, GateContext, ShutdownGate, Summary, Unfinished, lock};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Publisher, Relay, rounds::Rounds};

/// A [`Relay`] that is ready for [`Lameduck::add`](lameduck::Lameduck::add).
#[must_use = "a relay starts only once it is added to a `Lameduck`"]
pub struct RelayGate {
    unstarted: Mutex<Option<(Relay, Publisher)>>,
    shared: Arc<Shared>,
    stopping: CancellationToken,
    task: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Default)]
pub(super) struct Shared {
    /// Fires once the table is known to be usable.
    pub(super) ready: CancellationToken,
    pub(super) closing: CancellationToken,
    pub(super) wake: Notify,
    pub(super) tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    summary: Summary,
    batch: Option<(Vec<i64>, Instant)>,
}

impl Tally {
    pub(super) fn open(&mut self, mut rows: Vec<i64>) {
        rows.sort_unstable();
        self.batch = Some((rows, Instant::now()));
    }

    pub(super) fn close(&mut self, published: usize) {
        self.summary.finished += published as u64;
        self.summary.returned += (self.in_hand() - published) as u64;
        self.batch = None;
    }

    fn in_hand(&self) -> usize {
        self.batch.as_ref().map_or(0, |(rows, _)| rows.len())
    }
}

impl RelayGate {
    pub(super) fn new(relay: Relay, publisher: Publisher) -> Self {
        let (unstarted, stopping) =
            (Mutex::new(Some((relay, publisher))), CancellationToken::new());
        Self { unstarted, shared: Arc::default(), stopping, task: None.into() }
    }

    fn launch(
        &self,
        cx: &GateContext,
        relay: Relay,
        publisher: Publisher,
    ) -> Result<AbortOnDropHandle<()>, BoxError> {
        relay.check()?;
        let (relay, shared, link) = (Arc::new(relay), Arc::clone(&self.shared), cx.clone());
        let pass = cx.label().pass()?;
        let rounds = Rounds {
            relay: Arc::clone(&relay),
            publisher,
            shared: Arc::clone(&shared),
            cx: cx.clone(),
            hold: pass.hold(),
            stopping: self.stopping.clone(),
            expiring: cx.expiring(),
        };
        Ok(cx.supervise(async move {
            let upkeep = async {
                shared.ready.cancelled().await;
                let listening = relay.keep_listening(link.name(), &shared.wake);
                tokio::join!(listening, relay.keep_pruning(link.name())).0
            };
            tokio::select! {
                result = rounds.run() => result,
                never = upkeep => match never {},
            }
        }))
    }
}

impl ShutdownGate for RelayGate {
    async fn start(&self, cx: GateContext) -> Result<(), BoxError> {
        {
            let mut task = self.task.lock().await;
            let Some((relay, publisher)) = lock(&self.unstarted).take() else { return Ok(()) };
            *task = Some(self.launch(&cx, relay, publisher)?);
        }
        self.shared.ready.cancelled().await;
        Ok(())
    }

    async fn pause(&self) -> Result<(), BoxError> {
        self.stopping.cancel();
        Ok(())
    }

    fn active_count(&self) -> usize {
        lock(&self.shared.tally).in_hand()
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.stopping.cancel();
        self.shared.closing.cancel();
        let mut task = self.task.lock().await;
        let Some(running) = task.as_mut() else { return Ok(()) };
        let ended = running.await;
        *task = None;
        Ok(ended?)
    }

    fn summary(&self) -> Summary {
        let tally = lock(&self.shared.tally);
        let mut summary = tally.summary.clone();
        if let Some((rows, taken)) = &tally.batch {
            let name = |id| Unfinished { name: format!("row {id}"), age: taken.elapsed() };
            summary.unfinished.extend(rows.iter().map(name));
        }
        summary
    }
}

impl fmt::Debug for RelayGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelayGate").field("active", &self.active_count()).finish_non_exhaustive()
    }
}
