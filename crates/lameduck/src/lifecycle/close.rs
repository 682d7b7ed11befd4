//! The close phase: steps that each get a slice of one budget.

use std::{thread, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{Instant, timeout},
};

use super::Lifecycle;
use crate::{
    BoxError, Report, Step, catch_panic,
    error::describe,
    plan::{Hook, ReportHook, Work},
};

/// Closing the gates and awaiting the exit holds.
const BUILT_IN_ROUNDS: usize = 2;

pub(super) struct Closing<'a> {
    lifecycle: &'a Lifecycle,
    ends: Instant,
    rounds_left: u32,
    /// What is kept back for each later round. A round may use all the rest.
    reserve: Duration,
    steps: Vec<Step>,
}

impl Lifecycle {
    pub(super) fn closing(&self, hooks: usize) -> Closing<'_> {
        let budget = self.settings.close - 2 * self.settings.exit_margin();
        let rounds = u32::try_from(hooks + BUILT_IN_ROUNDS).unwrap_or(u32::MAX);
        Closing {
            lifecycle: self,
            ends: Instant::now() + budget,
            rounds_left: rounds,
            reserve: budget / 2 / rounds,
            steps: Vec::new(),
        }
    }
}

impl Closing<'_> {
    pub(super) async fn run_in_turn(&mut self, hooks: impl IntoIterator<Item = Hook>) {
        for hook in hooks {
            self.round(vec![hook]).await;
        }
    }

    pub(super) async fn close_gates(&mut self) {
        let closes = self.lifecycle.gates().iter().map(|gate| {
            let (name, gate) = (format!("gate {}", gate.cx.name()), gate.inner.clone());
            Hook { name, work: async move { gate.close().await }.boxed() }
        });
        self.round(closes.collect()).await;
    }

    pub(super) async fn await_exit_holds(&mut self) {
        let holds = self.lifecycle.tracker.0.exit_holds.iter().cloned().map(|label| Hook {
            name: format!("hold {}", label.name()),
            work: async move { label.drained().await }.map(Ok).boxed(),
        });
        self.round(holds.collect()).await;
    }

    /// Logs the report and hands it to the last hooks.
    pub(super) async fn deliver(mut self, mut report: Report, hooks: Vec<ReportHook>) -> Report {
        report.steps.append(&mut self.steps);
        if report.is_clean() {
            tracing::info!("{report}");
        } else {
            tracing::error!("{report}");
        }
        for hook in hooks {
            self.round(vec![Hook { name: "report".to_owned(), work: hook(report.clone()) }]).await;
        }
        report.steps.append(&mut self.steps);
        report
    }

    /// Runs steps side by side.
    async fn round(&mut self, hooks: Vec<Hook>) {
        self.rounds_left = self.rounds_left.saturating_sub(1);
        let slice = (self.ends - Instant::now()).saturating_sub(self.reserve * self.rounds_left);
        let names: Vec<_> = hooks.iter().map(|hook| hook.name.as_str()).collect();
        self.lifecycle.enter(&format!("the step \"{}\"", names.join(", ")));

        let threaded = self.lifecycle.threaded_steps;
        let steps = hooks.into_iter().map(async |Hook { name, work }| {
            let began = Instant::now();
            let result = timeout(slice, isolated(work, threaded)).await;
            let result = result.unwrap_or_else(|_| Err(format!("timed out in {slice:.0?}").into()));
            Step { name, duration: began.elapsed(), error: result.err().map(|e| describe(&*e)) }
        });
        self.steps.extend(join_all(steps).await);
    }
}

/// Runs `work` where blocking cannot stop the caller. Dropping this future cancels it.
async fn isolated(work: Work, on_own_thread: bool) -> Result<(), BoxError> {
    let (mut done, result) = oneshot::channel();
    let step = async move {
        tokio::select! {
            result = catch_panic(work) => drop(done.send(result)),
            () = done.closed() => {}
        }
    };
    let runtime = Handle::current();
    if on_own_thread {
        // Not `spawn_blocking`: the runtime would wait for a blocked step when it shuts down.
        thread::Builder::new()
            .name("lameduck-close".into())
            .spawn(move || runtime.block_on(step))?;
    } else {
        runtime.spawn(step);
    }
    result.await?
}
