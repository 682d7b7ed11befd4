//! One consumer's life, from its start to its report.

use std::time::Duration;

use lameduck::{
    BoxError, CancellationToken, GateContext, Lameduck, Report, Role, ShutdownGate, Summary,
    Tracker,
};
use tokio_util::task::AbortOnDropHandle;

use super::{PATIENCE, ensure, patiently};

pub(super) struct Service {
    tracker: Tracker,
    paused: CancellationToken,
    /// Lets its handlers go on.
    pub(super) release: CancellationToken,
    report: AbortOnDropHandle<Report>,
}

impl Service {
    pub(super) fn spawn(
        gate: impl ShutdownGate,
        release: CancellationToken,
        drain_timeout: Duration,
    ) -> Result<Self, BoxError> {
        let duck = Lameduck::embedded().drain_timeout(drain_timeout).close_timeout(PATIENCE);
        let (duck, paused) = (duck.build()?, CancellationToken::new());
        duck.add("consumer", Twice { gate, paused: paused.clone() });
        let tracker = duck.tracker();
        Ok(Self {
            tracker,
            paused,
            release,
            report: AbortOnDropHandle::new(tokio::spawn(duck.run())),
        })
    }

    pub(super) async fn started(self) -> Result<Self, BoxError> {
        match patiently("the gate to start", self.tracker.started()).await? {
            Ok(()) => Ok(self),
            Err(_) => Err(format!("it did not start: {}", self.report().await?).into()),
        }
    }

    pub(super) async fn pause(&self) -> Result<(), BoxError> {
        self.tracker.shut_down();
        patiently("`pause` to return", self.paused.cancelled()).await
    }

    pub(super) fn has_exited(&self) -> bool {
        self.report.is_finished()
    }

    pub(super) async fn report(self) -> Result<Report, BoxError> {
        self.tracker.shut_down();
        Ok(self.report.await?)
    }

    pub(super) async fn stop_cleanly(self) -> Result<Report, BoxError> {
        let report = self.report().await?;
        ensure(report.is_clean(), || report.to_string()).map(|()| report)
    }
}

/// Calls `pause` and `close` twice, as the lifecycle may.
struct Twice<G> {
    gate: G,
    paused: CancellationToken,
}

impl<G: ShutdownGate> ShutdownGate for Twice<G> {
    async fn start(&self, cx: GateContext) -> Result<(), BoxError> {
        self.gate.start(cx).await
    }

    async fn pause(&self) -> Result<(), BoxError> {
        let _paused = self.paused.drop_guard_ref();
        self.gate.pause().await?;
        self.gate.pause().await
    }

    fn active_count(&self) -> usize {
        self.gate.active_count()
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.gate.close().await?;
        self.gate.close().await
    }

    fn role(&self) -> Role {
        self.gate.role()
    }

    fn summary(&self) -> Summary {
        self.gate.summary()
    }
}
