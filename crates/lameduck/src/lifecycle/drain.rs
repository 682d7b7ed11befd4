//! The notice and the drain.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Lifecycle;
use crate::{
    Cause, GateReport, Phases, Report, Role, Summary, Unfinished, plan::Gate,
    settings::expiring_after, tracker::Beginning,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
/// How often a gate that keeps a count of its own is asked for it.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Drained {
    pub(super) notice_ended: Instant,
    gates: Vec<GateOutcome>,
    abandoned: Vec<(String, usize)>,
}

#[derive(Default)]
struct GateOutcome {
    drained_after: Option<Duration>,
    abandoned: usize,
    unfinished: Vec<Unfinished>,
}

struct Drain<'a> {
    lifecycle: &'a Lifecycle,
    signalled: Instant,
    deadline: Instant,
    notice_over: CancellationToken,
    /// For each gate, fires once the gates ordered after it may be paused.
    gates_done: Vec<CancellationToken>,
}

impl Lifecycle {
    pub(super) async fn drain(&self, beginning: &Beginning, notice: Duration) -> Drained {
        let drain = Drain {
            lifecycle: self,
            signalled: beginning.at,
            deadline: beginning.at + self.settings.drain,
            notice_over: CancellationToken::new(),
            gates_done: self.gates().iter().map(|_| CancellationToken::new()).collect(),
        };
        let gates =
            join_all(self.gates().iter().zip(&drain.gates_done).map(async |(gate, done)| {
                let _done = done.drop_guard_ref();
                drain.gate(gate).await
            }));
        let announce = async {
            let deadline = self.settings.drain;
            tracing::info!(cause = %beginning.cause, ?notice, ?deadline, "shutting down");
            if !notice.is_zero() {
                drain.notice_over.cancelled().await;
                tracing::info!("notice over, {}", drain.status());
            }
        };
        let work = async {
            // In this order, so that a blocked log cannot keep a gate from being paused.
            let (notice_ended, gates, abandoned, ()) =
                tokio::join!(biased; drain.notice(notice), gates, drain.tracked_work(), announce);
            Drained { notice_ended, gates, abandoned }
        };
        let expiring = &self.tracker.0.expiring;
        tokio::select! {
            biased;
            never = drain.warn(expiring, self.settings.drain) => never,
            drained = work => drained,
            never = drain.log_progress() => never,
        }
    }
}

impl Drain<'_> {
    async fn notice(&self, notice: Duration) -> Instant {
        // Even a sleep that is already over waits for the timer's next tick.
        if !notice.is_zero() {
            sleep_until(self.signalled + notice).await;
        }
        self.lifecycle.tracker.0.work.close();
        self.notice_over.cancel();
        Instant::now()
    }

    async fn gate(&self, gate: &Gate) -> GateOutcome {
        let shared = self.lifecycle.settings.drain;
        let allowed = gate.deadline.map_or(shared, |own| own.min(shared));
        gate.cx.0.deadline.get_or_init(|| self.signalled + allowed);
        tokio::select! {
            biased;
            never = self.warn(&gate.cx.0.expiring, allowed) => never,
            () = self.pause_and_wait(gate) => {
                let drained_after = Some(self.signalled.elapsed());
                return GateOutcome { drained_after, ..GateOutcome::default() };
            }
            () = sleep_until(self.signalled + allowed) => {}
        }

        let (abandoned, unfinished) = (gate.owed(), gate.inner.summary().unfinished);
        gate.cx.label().abort_tasks();
        if allowed < shared {
            // Peers should not wait for the other gates. The close phase calls it again.
            if let Ok(Err(error)) = timeout_at(self.deadline, gate.inner.close()).await {
                gate.cx.fail(error);
            }
        }
        GateOutcome { drained_after: None, abandoned, unfinished }
    }

    async fn pause_and_wait(&self, gate: &Gate) {
        gate.cx.0.expiring.run_until_cancelled(self.turn_of(gate)).await;
        gate.cx.0.stopping.cancel();
        if let Err(error) = gate.inner.pause().await {
            gate.cx.fail(error);
        }
        // A consumer can drain during the notice, while the other labels are still open.
        gate.cx.label().close();
        gate.cx.label().drained().await;
        while gate.inner.active_count() > 0 {
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn turn_of(&self, gate: &Gate) {
        if gate.inner.role() == Role::Server {
            self.notice_over.cancelled().await;
        }
        // If start-up failed, the order may be the reason.
        if self.lifecycle.tracker.0.started.is_cancelled() {
            for (other, done) in self.lifecycle.gates().iter().zip(&self.gates_done) {
                if gate.after.iter().any(|first| first == other.cx.name()) {
                    done.cancelled().await;
                }
            }
        }
    }

    /// Waits for the work that belongs to no gate, and returns what the deadline cut.
    async fn tracked_work(&self) -> Vec<(String, usize)> {
        // Until admission closes, new labels can appear.
        self.notice_over.cancelled().await;
        let mut abandoned = Vec::new();
        for label in self.lifecycle.free_labels() {
            if timeout_at(self.deadline, label.drained()).await.is_err() {
                abandoned.push((label.name().to_owned(), label.active_count()));
                label.abort_tasks();
            }
        }
        abandoned
    }

    async fn warn<Never>(&self, expiring: &CancellationToken, allowed: Duration) -> Never {
        sleep_until(self.signalled + expiring_after(allowed)).await;
        expiring.cancel();
        std::future::pending().await
    }

    async fn log_progress<Never>(&self) -> Never {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            tracing::info!("draining, {}", self.status());
        }
    }

    fn status(&self) -> String {
        format!("{:.1?} left: {}", self.deadline - Instant::now(), self.lifecycle.outstanding())
    }
}

impl Drained {
    pub(super) fn log(&self, took: Duration) {
        if self.abandoned.is_empty() && self.gates.iter().all(|gate| gate.drained_after.is_some()) {
            tracing::info!(?took, "drained");
        } else {
            tracing::warn!(?took, "the deadline has passed");
        }
    }

    pub(super) fn into_report(self, gates: &[Gate], cause: Cause, phases: Phases) -> Report {
        let gates = gates.iter().zip(self.gates).map(|(gate, outcome)| GateReport {
            name: gate.cx.name().to_owned(),
            drained_after: outcome.drained_after,
            abandoned: outcome.abandoned,
            summary: Summary { unfinished: outcome.unfinished, ..gate.inner.summary() },
            error: gate.cx.0.error.get().cloned(),
        });
        Report { cause, phases, gates: gates.collect(), abandoned: self.abandoned, steps: vec![] }
    }
}
