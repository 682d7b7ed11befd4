//! What the tests of every adapter share.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

pub use anyhow::Result;
use drill::{Drill, Exit, Ledger, Process, Program, Rig, Stop, Subject};
use lameduck::{Lameduck, Report, ShutdownGate, Tracker};
use lameduck_consumer::{Consumer, Source};
use tokio::{process::Command, task::JoinHandle};

pub const ROUND_TRIP: Duration = Duration::from_millis(10);

pub fn program(subject: Subject) -> Program {
    Program { path: env!("CARGO_BIN_EXE_drill").into(), subject }
}

/// A small drill. `cargo run -p drill` runs the same at any size.
pub fn drill(restarts: usize) -> Drill {
    Drill::new(program(Subject::Lameduck), restarts)
}

pub fn worker(ledger: &Ledger, rig: &impl Rig, concurrency: usize) -> Command {
    ledger.worker(&program(Subject::Lameduck), &rig.arguments(), concurrency)
}

/// Jobs numbered from 0, with the rest of each line from `rest`.
pub fn jobs(rest: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<String> {
    rest.into_iter().enumerate().map(|(id, rest)| format!("{id} {rest}")).collect()
}

/// Gives the process 0.5 s to drain and 1.5 s to close.
pub fn on_a_short_budget(command: &mut Command) -> &mut Command {
    command.env("SHUTDOWN_DRAIN_TIMEOUT_MS", "500").env("SHUTDOWN_CLOSE_TIMEOUT_MS", "1500")
}

#[track_caller]
pub fn assert_exit(exit: &Exit, code: i32, logged: &str) {
    assert!(exit.code == Some(code) && exit.log.contains(logged), "{exit:#?}");
}

#[track_caller]
pub fn assert_within_short_budget(exit: &Exit) {
    assert!(exit.took() < Duration::from_secs(2), "it took {:?}: {exit:#?}", exit.took());
}

/// A worker that acknowledged first would pass a clean drill, but not these.
pub async fn assert_cut_work_is_not_lost<R: Rig>(rig: impl AsyncFn() -> Result<R>) -> Result<()> {
    for stop in [Stop::Kill, Stop::Deadline] {
        let figures = Drill { stop, ..drill(3) }.run(&rig().await?, |_| ()).await?;
        assert!(figures.lost == 0 && figures.cut > 0, "{stop:?}: {figures:?}");
        assert!(figures.unclean_exits().count() > 0, "{stop:?}: {figures:?}");
    }
    Ok(())
}

/// Starts a worker with these arguments, which must refuse them.
pub async fn refusal(arguments: &[String], concurrency: usize) -> Result<Exit> {
    let ledger = Ledger::new()?;
    Process::spawn(&mut ledger.worker(&program(Subject::Lameduck), arguments, concurrency))?
        .exit()
        .await
}

/// One gate, running inside the test.
pub struct Service {
    pub tracker: Tracker,
    report: JoinHandle<Report>,
}

impl Service {
    pub async fn start(gate: impl ShutdownGate) -> Result<Self> {
        Self::start_with(Lameduck::embedded().build()?, gate).await
    }

    pub async fn start_with(duck: Lameduck, gate: impl ShutdownGate) -> Result<Self> {
        duck.add("test", gate);
        let service = Self { tracker: duck.tracker(), report: tokio::spawn(duck.run()) };
        if drill::patiently("the gate to start", service.tracker.started()).await?.is_err() {
            anyhow::bail!("{}", service.report().await?);
        }
        Ok(service)
    }

    /// Waits until it holds this many messages.
    pub async fn holds(&self, count: usize) -> Result<()> {
        until(&format!("{count} messages in hand"), || self.tracker.active_count() == count).await
    }

    pub async fn report(self) -> Result<Report> {
        Ok(drill::patiently("the report", self.report).await??)
    }

    /// Stops it, which must go cleanly.
    pub async fn stop(self) -> Result<Report> {
        self.tracker.shut_down();
        let report = self.report().await?;
        anyhow::ensure!(report.is_clean(), "{report}");
        Ok(report)
    }
}

/// The numbers that handlers have noted.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<u64>>>);

impl Seen {
    pub fn note(&self, number: u64) {
        self.0.lock().unwrap().push(number);
    }

    pub fn sorted(&self) -> Vec<u64> {
        let mut numbers = self.0.lock().unwrap().clone();
        numbers.sort_unstable();
        numbers
    }

    pub async fn awaits(&self, count: usize) -> Result<Vec<u64>> {
        until(&format!("{count} notes"), || self.0.lock().unwrap().len() >= count).await?;
        Ok(self.sorted())
    }
}

/// A consumer that does nothing but note each job's ID.
pub async fn noting_with<S: Source>(
    source: S,
    id: fn(&S::Message) -> u64,
    seen: &Seen,
) -> Result<Service> {
    let consumer = Consumer::new(source).state(seen.clone());
    Service::start(consumer.handle(async move |job, cx| {
        cx.state().note(id(&job));
        anyhow::Ok(())
    }))
    .await
}

pub async fn until(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    drill::patiently(what, poll).await
}
