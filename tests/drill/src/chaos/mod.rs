//! SIGTERM at random moments, while everything else breaks.
//!
//! Each round has jobs of its own and a few faults, so that a loss or a repeat can be held against
//! the faults of its round.

mod fault;
mod target;
mod verdict;

use std::{
    cell::Cell,
    collections::{HashMap, VecDeque},
    time::Duration,
};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};
use worker::unix_micros;

pub use self::target::Subjected;
use self::{
    fault::{Fault, Faults},
    target::Target,
    verdict::Round,
};
use crate::{Ledger, PATIENCE, Process, Program, Signal};

const DRAIN: Duration = Duration::from_millis(2_500);
const CLOSE: Duration = Duration::from_millis(1_500);
const JOBS: u64 = 48;
/// Every fault and signal of a round comes within this many milliseconds, while its jobs run.
const WINDOW: u64 = 300;

/// A seeded run of faults in which each fault occurs.
#[derive(Clone, Debug)]
pub struct Chaos {
    /// What the workers run.
    pub program: Program,
    /// Decides the faults of each round, their moments and each job's length.
    pub seed: u64,
}

struct Run<'a> {
    program: &'a Program,
    target: Target,
    ledger: Ledger,
    workers: VecDeque<Process>,
    random: fastrand::Rng,
    next_id: u64,
}

impl Chaos {
    /// Prints a line of figures for each, or the promise that was broken and the seed. It restarts
    /// their brokers, so nothing else may be using those.
    pub async fn run_all(&self, chosen: &[Subjected]) -> anyhow::Result<()> {
        let mut by_broker = HashMap::<_, Vec<_>>::new();
        chosen.iter().for_each(|&one| by_broker.entry(one.broker()).or_default().push(one));
        let kept = Cell::new(true);
        let in_turn = async |group: Vec<Subjected>| {
            for subjected in group {
                match self.run(subjected).await {
                    Ok(figures) => println!("{subjected:?}, seed {}: {figures}", self.seed),
                    Err(error) => {
                        println!("{error:?}");
                        kept.set(false);
                    }
                }
            }
        };
        join_all(by_broker.into_values().map(in_turn)).await;
        anyhow::ensure!(kept.get(), "a promise was broken with seed {}", self.seed);
        Ok(())
    }

    async fn run(&self, subjected: Subjected) -> anyhow::Result<String> {
        let mut rounds = Vec::new();
        let verdict = self.play(subjected, &mut rounds).await;
        verdict.with_context(|| {
            let faults = Vec::from_iter(rounds.iter().map(|round| &round.faults));
            format!("{subjected:?} with seed {}, after the rounds {faults:?}", self.seed)
        })
    }

    async fn play(&self, subjected: Subjected, rounds: &mut Vec<Round>) -> anyhow::Result<String> {
        let mut run = Run {
            program: &self.program,
            target: Target::new(subjected).await?,
            ledger: Ledger::new()?,
            workers: VecDeque::new(),
            random: fastrand::Rng::with_seed(self.seed),
            next_id: 0,
        };
        run.fill_up().await?;
        for faults in Faults::plan(&mut run.random) {
            rounds.push(Round::new(faults, run.next_id..run.next_id + JOBS));
            run.round(rounds.last_mut().context("there is no round")?).await?;
        }
        // What a fault left unacknowledged can still be on its way.
        let last = rounds.last_mut().context("there is no round")?;
        last.exits.extend(try_join_all(run.workers.drain(..).map(Process::terminate)).await?);
        run.target.ensure_no_dead_letters().await?;
        verdict::judge(subjected, rounds, &run.ledger.entries()?)
    }
}

impl Run<'_> {
    async fn round(&mut self, round: &mut Round) -> anyhow::Result<()> {
        let jobs = self.jobs(round);
        let mut leaving = self.workers.pop_front().context("there are no workers")?;
        if self.target.starts_successors_first() {
            self.fill_up().await?;
        }
        let signal = if round.faults.has(Fault::Kill) { Signal::SIGKILL } else { Signal::SIGTERM };
        let (moment, calls) = (self.moment(), self.target.submit(jobs).await?);
        let stop = async {
            sleep(moment).await;
            leaving.signal(signal)?;
            leaving.exit().await
        };
        let faults = round.faults.inflict(&self.target, self.random.fork());
        round.exits.push(tokio::try_join!(stop, faults)?.0);

        round.faults.heal(&mut self.target).await?;
        round.failed_calls = calls.await;
        if round.faults.has(Fault::HalfOpen) {
            // They would notice by themselves, but only after their heartbeats have run out.
            round.exits.extend(try_join_all(self.workers.drain(..).map(Process::terminate)).await?);
        }
        self.fill_up().await?;
        self.await_recovery(round).await?;
        if round.was_cut() { Ok(()) } else { self.target.await_acknowledgements().await }
    }

    fn moment(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..WINDOW))
    }

    fn jobs(&mut self, round: &mut Round) -> Vec<(u64, String)> {
        self.next_id = round.ids.end;
        let mended = unix_micros() + 1_000 * (WINDOW + self.random.u64(..WINDOW)) as i64;
        let job = |id| {
            let is_long = round.faults.has(Fault::Deadline) && id < round.ids.start + 4;
            let outlives = DRAIN.as_millis() as u64 + 2 * WINDOW;
            let millis = if is_long { outlives } else { self.random.u64(20..150) };
            if is_long || !round.faults.has(Fault::Failing) || self.random.u8(..5) > 0 {
                return (id, format!("{id} {millis}"));
            }
            round.failing.insert(id);
            let mode = if self.random.bool() { "fail" } else { "panic" };
            (id, format!("{id} {millis} {mode} {mended}"))
        };
        round.ids.clone().map(job).collect()
    }

    async fn fill_up(&mut self) -> anyhow::Result<()> {
        while self.workers.len() < self.target.workers() {
            self.workers.push_back(self.target.start_worker(self.program, &self.ledger).await?);
        }
        Ok(())
    }

    /// Waits for the round's jobs where they must all be done, and else for a new one.
    async fn await_recovery(&mut self, round: &Round) -> anyhow::Result<()> {
        let (began, first_new) = (Instant::now(), self.next_id);
        let may_lose = round.may_lose(self.target.subjected);
        loop {
            let done = self.ledger.done_ids()?;
            let missing =
                Vec::from_iter(round.owed(self.target.subjected).filter(|id| !done.contains(id)));
            if if may_lose { done.iter().any(|&id| id >= first_new) } else { missing.is_empty() } {
                return Ok(());
            } else if began.elapsed() > 2 * PATIENCE {
                let logs = self.workers.iter().map(Process::log).collect::<Result<String, _>>()?;
                anyhow::bail!("the workers did not recover, and {missing:?} are lost:\n{logs}");
            } else if may_lose {
                self.next_id += 1;
                let id = self.next_id - 1;
                self.target.submit(vec![(id, format!("{id} 0"))]).await?.await;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}
