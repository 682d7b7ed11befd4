use std::{cell::Cell, collections::VecDeque, ops::RangeInclusive, time::Duration};

use anyhow::Context;
use clap::ValueEnum;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{Exit, Figures, Ledger, Process, Program, Rig, Signal};

/// How long no job may finish before the rest are called lost.
const QUIET: Duration = Duration::from_secs(15);
const LOAD_STEP: Duration = Duration::from_millis(5);

/// A rolling restart under load.
#[derive(Clone, Debug)]
pub struct Drill {
    /// What the workers run.
    pub program: Program,
    /// How many workers are replaced.
    pub restarts: usize,
    /// How they are stopped.
    pub stop: Stop,
    /// How much work there is.
    pub load: Load,
    /// How many jobs each worker runs at a time.
    pub concurrency: usize,
    /// How long a job takes.
    pub job_millis: RangeInclusive<u64>,
    /// Decides each job's length and each signal's moment.
    pub seed: u64,
}

/// How a worker is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Stop {
    /// SIGTERM.
    Term,
    /// SIGTERM, with a drain timeout that most handlers outlive.
    Deadline,
    /// SIGKILL.
    Kill,
}

impl Stop {
    pub(crate) fn signal(self) -> Signal {
        if self == Self::Kill { Signal::SIGKILL } else { Signal::SIGTERM }
    }
}

/// How much work there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// Half of what the workers can do.
    Steady,
    /// Always more than the workers can hold.
    Backlog,
}

impl Drill {
    /// SIGTERMs under a backlog of 20 to 300 ms jobs.
    pub fn new(program: Program, restarts: usize) -> Self {
        let (stop, load) = (Stop::Term, Load::Backlog);
        Self { program, restarts, stop, load, concurrency: 16, job_millis: 20..=300, seed: 1 }
    }

    /// Runs the drill, and calls `progress` after each restart.
    pub async fn run(
        &self,
        rig: &impl Rig,
        progress: impl FnMut(&Exit),
    ) -> anyhow::Result<Figures> {
        let (ledger, published, restarting) = (Ledger::new()?, Cell::new(0), Cell::new(true));
        let first = (0..rig.workers()).map(|_| self.start_worker(rig, &ledger));
        let mut workers = VecDeque::from(try_join_all(first).await?);

        let restarts = async {
            let exits = self.replace_workers(rig, &ledger, &mut workers, progress).await;
            restarting.set(false);
            exits
        };
        let (exits, ()) =
            tokio::try_join!(restarts, self.load(rig, &ledger, &published, &restarting))?;

        await_the_rest(&ledger, published.get()).await?;
        for last in try_join_all(workers.into_iter().map(Process::terminate)).await? {
            anyhow::ensure!(self.stop != Stop::Term || last.code == Some(0), "{}", last.log);
        }
        let entries = ledger.entries()?;
        let figures = Figures::count(published.get(), entries, exits, rig.leftovers().await?);
        let figures = figures.by_key(rig.keys());
        Ok(match rig.copies() {
            Some(copies) => figures.per_subscriber(copies),
            None => figures,
        })
    }

    pub(crate) async fn start_worker(
        &self,
        rig: &impl Rig,
        ledger: &Ledger,
    ) -> anyhow::Result<Process> {
        let mut command = ledger.worker(&self.program, &rig.arguments(), self.concurrency);
        if self.stop == Stop::Deadline {
            command.env("SHUTDOWN_DRAIN_TIMEOUT_MS", self.job_millis.start().to_string());
        }
        Process::start(&mut command).await
    }

    async fn replace_workers(
        &self,
        rig: &impl Rig,
        ledger: &Ledger,
        workers: &mut VecDeque<Process>,
        mut progress: impl FnMut(&Exit),
    ) -> anyhow::Result<Vec<Exit>> {
        let (mut exits, mut random) = (Vec::new(), fastrand::Rng::with_seed(self.seed));
        for _ in 0..self.restarts {
            let mut oldest = workers.pop_front().context("there are no workers")?;
            // A restart proves little unless the worker has work.
            ledger.awaits(1, |entry| entry.pid == oldest.pid).await?;
            let successor_first = rig.workers() > 1;
            if successor_first {
                workers.push_back(self.start_worker(rig, ledger).await?);
            }
            sleep(Duration::from_millis(random.u64(..=*self.job_millis.end()))).await;

            oldest.signal(self.stop.signal())?;
            let exit = oldest.exit().await?;
            progress(&exit);
            exits.push(exit);
            if !successor_first {
                workers.push_back(self.start_worker(rig, ledger).await?);
            }
        }
        Ok(exits)
    }

    async fn load(
        &self,
        rig: &impl Rig,
        ledger: &Ledger,
        published: &Cell<u64>,
        restarting: &Cell<bool>,
    ) -> anyhow::Result<()> {
        let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(!self.seed));
        let sharing = if rig.copies().is_some() { 1 } else { rig.workers() };
        let handlers = (sharing * self.concurrency) as u64;
        let mean_millis = self.job_millis.start().midpoint(*self.job_millis.end()).max(1);
        while restarting.get() {
            let due = match self.load {
                Load::Steady => began.elapsed().as_millis() as u64 * handlers / mean_millis / 2,
                Load::Backlog => ledger.done()? + 4 * handlers,
            };
            let ids = published.get()..due.max(published.get());
            published.set(ids.end);
            let jobs = ids.map(|id| format!("{id} {}", random.u64(self.job_millis.clone())));
            rig.publish(&jobs.collect::<Vec<_>>()).await?;
            sleep(LOAD_STEP).await;
        }
        Ok(())
    }
}

pub(crate) async fn await_the_rest(ledger: &Ledger, published: u64) -> anyhow::Result<()> {
    let (mut done, mut last_progress) = (0, Instant::now());
    while done < published && last_progress.elapsed() < QUIET {
        sleep(LOAD_STEP).await;
        if std::mem::replace(&mut done, ledger.done()?) != done {
            last_progress = Instant::now();
        }
    }
    Ok(())
}
