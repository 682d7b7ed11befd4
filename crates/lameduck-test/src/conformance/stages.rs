//! What the suite does at each stage.

use std::time::Duration;

use lameduck::{BoxError, Report};
use tokio::time::sleep;

use super::{Fixture, PATIENCE, Work, ensure, trial::Trial, work::Script};

/// The shutdown races a receive or an acknowledgement at each of these offsets, in milliseconds.
const OFFSETS: [u64; 5] = [0, 1, 3, 7, 15];
/// How long a broken adapter is given to show it. A sound one passes however short this is.
const EXPOSURE: Duration = Duration::from_millis(200);
const SHORT_DRAIN: Duration = Duration::from_millis(500);
const BACKLOG: u64 = 60;
const HANDLERS: u64 = Work::CONCURRENCY as u64;

/// Where a message is when the shutdown begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// There is none.
    Idle,
    /// At the broker, while the consumer is still connecting.
    Starting,
    /// On its way to the consumer.
    Arriving,
    /// Waiting for a handler, with a backlog behind it.
    Queued,
    /// In its handler, which finishes during the drain.
    Running,
    /// In its handler, which returns [`ShuttingDown`](lameduck::ShuttingDown).
    Interrupted,
    /// Waiting for a retry.
    BackingOff,
    /// Done, with its acknowledgement on the way.
    Settling,
    /// In its handler, which outlives the deadline.
    Overdue,
}

impl Stage {
    pub(super) const ALL: [Self; 9] = [
        Self::Idle,
        Self::Starting,
        Self::Arriving,
        Self::Queued,
        Self::Running,
        Self::Interrupted,
        Self::BackingOff,
        Self::Settling,
        Self::Overdue,
    ];
}

impl<F: Fixture> Trial<F> {
    pub(super) async fn run(&self, stage: Stage) -> Result<(), BoxError> {
        match stage {
            Stage::Idle => drop(self.start(Script::Finish).await?.stop_cleanly().await?),
            Stage::Starting => self.starting().await?,
            Stage::Arriving => self.arriving().await?,
            Stage::Queued => self.held_up(BACKLOG).await?,
            Stage::Running => self.held_up(1).await?,
            Stage::Interrupted => return self.unfinished(Script::LeaveOnRelease).await,
            Stage::BackingOff => return self.unfinished(Script::Fail).await,
            Stage::Settling => self.settling().await?,
            Stage::Overdue => return self.overdue().await,
        }
        self.ensure_none_cut()?;
        self.conclude().await
    }

    async fn starting(&self) -> Result<(), BoxError> {
        if self.fixture.redelivers() {
            self.start(Script::Finish).await?.stop_cleanly().await?;
            self.publish(BACKLOG).await?;
        }
        for millis in OFFSETS {
            let service = self.spawn(Script::Finish, PATIENCE)?;
            wait(4 * millis).await;
            service.stop_cleanly().await?;
        }
        Ok(())
    }

    async fn arriving(&self) -> Result<(), BoxError> {
        for millis in OFFSETS {
            let service = self.start(Script::Finish).await?;
            // Only now is it sure to be receiving: a rebalance can outlast the start.
            self.occupy(1).await?;
            self.publish(HANDLERS).await?;
            wait(millis).await;
            if self.fixture.redelivers() {
                let (stopped, published) = tokio::join!(service.stop_cleanly(), self.trickle());
                stopped.and(published)?;
            } else {
                service.stop_cleanly().await?;
            }
        }
        Ok(())
    }

    async fn trickle(&self) -> Result<(), BoxError> {
        for _ in 0..HANDLERS {
            self.publish(1).await?;
            wait(2).await;
        }
        Ok(())
    }

    /// Stops with this many messages published, and every handler waiting.
    async fn held_up(&self, messages: u64) -> Result<(), BoxError> {
        let service = self.start(Script::FinishOnRelease).await?;
        self.occupy(messages).await?;
        sleep(EXPOSURE).await;
        service.pause().await?;
        sleep(EXPOSURE).await;
        ensure(!service.has_exited(), || "it exited while a handler was running".into())?;
        service.release.cancel();
        service.stop_cleanly().await?;
        let took_all = messages == BACKLOG && self.fixture.redelivers() && self.undone().is_empty();
        ensure(!took_all, || "it worked off the whole backlog after `pause`".into())
    }

    async fn settling(&self) -> Result<(), BoxError> {
        for millis in OFFSETS {
            let service = self.start(Script::FinishOnRelease).await?;
            self.occupy(HANDLERS).await?;
            service.release.cancel();
            wait(millis).await;
            service.stop_cleanly().await?;
        }
        Ok(())
    }

    /// Stops with one message that this consumer will never finish, which must not delay it.
    async fn unfinished(&self, script: Script) -> Result<(), BoxError> {
        let service = self.start(script).await?;
        self.occupy(1).await?;
        service.pause().await?;
        service.release.cancel();
        let report = service.report().await?;
        let in_time = report.gates[0].drained_after.is_some();
        ensure(in_time && (report.is_clean() || !self.fixture.redelivers()), || {
            report.to_string()
        })?;
        self.conclude_unfinished(&report).await
    }

    async fn overdue(&self) -> Result<(), BoxError> {
        let service = self.spawn(Script::Hang, SHORT_DRAIN)?.started().await?;
        // Enough that some are still queued at the deadline.
        self.occupy(2 * HANDLERS).await?;
        sleep(EXPOSURE).await;
        let report = service.report().await?;
        let counted = !report.is_clean() && report.gates[0].abandoned > 0;
        ensure(counted, || format!("the report hides the cut work: {report}"))?;
        self.conclude_unfinished(&report).await
    }

    /// What was not finished must reach a successor, or else be reported as lost.
    async fn conclude_unfinished(&self, report: &Report) -> Result<(), BoxError> {
        let redelivers = self.fixture.redelivers();
        let lost = if redelivers { 0 } else { self.undone().len() as u64 };
        let reported = report.gates[0].summary.lost;
        ensure(reported == lost, || format!("{lost} should be reported as lost: {report}"))?;
        if redelivers { self.conclude().await } else { Ok(()) }
    }
}

/// Even a sleep of no time waits for the timer's next tick.
async fn wait(millis: u64) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}
