//! The phases of a process: start, run, notice, drain, close.

mod close;
mod drain;

use std::{
    sync::{Mutex, OnceLock},
    time::Duration,
};

use futures_util::future::{BoxFuture, try_join_all};
use tokio::time::Instant;

use crate::{
    Label, Phases, Report, Role, Tracker, lock,
    plan::{self, Gate, Plan},
    report::owed,
    settings::Settings,
};

pub(crate) struct Lifecycle {
    pub(crate) tracker: Tracker,
    pub(crate) settings: Settings,
    /// Whether close steps get threads of their own, which only a watchdog could clean up after.
    threaded_steps: bool,
    gates: OnceLock<Vec<Gate>>,
    /// Where the lifecycle is, for the watchdog.
    step: Mutex<String>,
}

impl Lifecycle {
    pub(crate) fn new(settings: Settings, threaded_steps: bool) -> Self {
        let step = Mutex::new("set-up".to_owned());
        Self { tracker: Tracker::new(), settings, threaded_steps, gates: OnceLock::new(), step }
    }

    pub(crate) async fn run(&self, plan: Plan) -> Report {
        let Plan { gates, flush_hooks, close_hooks, report_hooks, trigger } = plan;
        self.gates.get_or_init(|| gates);

        let launched = Instant::now();
        let started = self.serve(trigger).await;
        let beginning = self.tracker.beginning().await;
        let started = started.unwrap_or(beginning.at);

        self.enter("the drain");
        let drained = self.drain(beginning, self.notice()).await;
        let drain_ended = Instant::now();
        self.tracker.0.exit_holds.close();
        self.tracker.0.drained.cancel();

        drained.log(drain_ended - beginning.at);

        let mut closing = self.closing(flush_hooks.len() + close_hooks.len() + report_hooks.len());
        closing.run_in_turn(flush_hooks).await;
        closing.close_gates().await;
        closing.await_exit_holds().await;
        closing.run_in_turn(close_hooks.into_iter().rev()).await;

        let phases = Phases {
            start: started - launched,
            run: beginning.at - started,
            notice: drained.notice_ended - beginning.at,
            drain: drain_ended - drained.notice_ended,
            close: drain_ended.elapsed(),
        };
        let report = drained.into_report(self.gates(), beginning.cause.clone(), phases);
        let report = closing.deliver(report, report_hooks).await;
        self.enter("the exit, which waits for the rest of `main` and for `spawn_blocking` work");
        report
    }

    /// Starts the gates and waits for the shutdown to begin. Returns when they were all up.
    async fn serve(&self, trigger: Option<BoxFuture<'static, ()>>) -> Option<Instant> {
        let mut started = None;
        let start = async {
            self.enter("start-up");
            self.start_gates().await?;
            started = Some(Instant::now());
            self.enter("the run, whose thread has not noticed the shutdown");
            self.tracker.0.started.cancel();
            tracing::info!(gates = self.gates().len(), "ready");
            std::future::pending::<Option<()>>().await
        };
        tokio::select! {
            biased;
            _ = self.tracker.beginning() => {}
            _ = start => {}
            Some(()) = futures_util::future::OptionFuture::from(trigger) => self.tracker.shut_down(),
        }
        started
    }

    async fn start_gates(&self) -> Option<()> {
        for gate in self.gates() {
            let checked = plan::check(gate, self.gates(), self.planned_notice());
            checked.map_err(|error| gate.cx.fail(error)).ok()?;
        }
        let starts = self.gates().iter().map(async |gate| {
            gate.inner.start(gate.cx.clone()).await.map_err(|error| gate.cx.fail(error))
        });
        try_join_all(starts).await.ok().map(drop)
    }

    fn notice(&self) -> Duration {
        // Nobody routes work to a process that was never ready.
        if !self.tracker.0.started.is_cancelled() {
            return Duration::ZERO;
        }
        self.planned_notice()
    }

    fn planned_notice(&self) -> Duration {
        self.settings.notice(self.gates().iter().any(|gate| gate.inner.role() == Role::Server))
    }

    fn gates(&self) -> &[Gate] {
        self.gates.get().map_or(&[], Vec::as_slice)
    }

    /// The labels of work that belongs to no gate.
    fn free_labels(&self) -> impl Iterator<Item = &Label> {
        let is_gate = |name| self.gates().iter().any(|gate| gate.cx.name() == name);
        self.tracker.labels().filter(move |label| !is_gate(label.name()))
    }

    fn enter(&self, step: &str) {
        step.clone_into(&mut lock(&self.step));
    }

    pub(crate) fn step(&self) -> String {
        lock(&self.step).clone()
    }

    /// Who still has work, on one line.
    pub(crate) fn outstanding(&self) -> String {
        let gates = self
            .gates()
            .iter()
            .map(|gate| (gate.cx.name(), gate.owed(), gate.inner.summary().unfinished));
        let tracked = self.free_labels().map(|label| (label.name(), label.active_count(), vec![]));
        let busy: Vec<_> = gates
            .chain(tracked)
            .filter(|(_, count, _)| *count > 0)
            .map(|(name, count, named)| format!("{name} has {}", owed(count, &named)))
            .collect();
        if busy.is_empty() { "no tracked work is left".to_owned() } else { busy.join("; ") }
    }
}

impl Gate {
    /// A gate may count in the tracker, by itself, or both.
    fn owed(&self) -> usize {
        self.inner.active_count().max(self.cx.label().active_count())
    }
}
