//! Alternating rounds, and their ratios.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::LocalBoxFuture};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

const ROUNDS: usize = 5;

pub struct Bench {
    chosen: Vec<String>,
    ratios: Vec<(String, f64)>,
}

/// One timed run.
#[derive(Clone, Copy)]
pub struct Sample {
    per_second: f64,
    /// Of the consumer's process, which includes no broker.
    cpu_nanos_each: f64,
}

#[derive(Clone, Copy)]
pub struct Stopwatch(Instant, Duration);

type Run<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, anyhow::Result<Sample>> + 'a>;
pub struct Runner<'a>(&'static str, Run<'a>);

pub fn runner<'a, F>(name: &'static str, run: impl Fn() -> F + 'a) -> Runner<'a>
where
    F: Future<Output = anyhow::Result<Sample>> + 'a,
{
    Runner(name, Box::new(move || run().boxed_local()))
}

impl Bench {
    pub fn new(chosen: Vec<String>) -> Self {
        Self { chosen, ratios: Vec::new() }
    }

    pub fn wants(&self, row: &str) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|start| row.starts_with(start))
    }

    /// For rows that run only when they are named.
    pub fn names(&self, start: &str) -> bool {
        self.chosen.iter().any(|chosen| chosen.starts_with(start))
    }

    /// Races the first runner, which is lameduck, against the others.
    pub async fn race(&mut self, row: &str, runners: &[Runner<'_>]) -> anyhow::Result<()> {
        self.race_for(ROUNDS, row, runners).await
    }

    /// The same with more rounds, for runners that are only a few percent apart.
    pub async fn race_for(
        &mut self,
        rounds: usize,
        row: &str,
        runners: &[Runner<'_>],
    ) -> anyhow::Result<()> {
        if !self.wants(row) {
            return Ok(());
        }
        let mut samples = vec![Vec::new(); runners.len()];
        for round in 0..rounds {
            // Each round starts with another runner, so that none always follows the same one.
            for index in (0..runners.len()).map(|turn| (round + turn) % runners.len()) {
                samples[index].push(runners[index].1().await?);
            }
        }
        println!("{row}");
        for (Runner(name, _), samples) in runners.iter().zip(&samples) {
            let rate = median(samples.iter().map(|sample| sample.per_second));
            let cpu = median(samples.iter().map(|sample| sample.cpu_nanos_each));
            println!("  {name:36}{rate:>14.0} /s{cpu:>12.1} ns of CPU each");
        }
        let against = |peer: &Vec<Sample>| {
            median(samples[0].iter().zip(peer).map(|(ours, its)| ours.per_second / its.per_second))
        };
        self.record(row, samples[1..].iter().map(against).fold(f64::INFINITY, f64::min));
        Ok(())
    }

    pub fn record(&mut self, row: &str, ratio: f64) {
        self.ratios.push((row.to_owned(), ratio));
    }

    /// Records the lowest ratio among the rows whose names begin with this one's.
    pub fn worst_of(&mut self, row: &str) {
        let parts = self.ratios.iter().filter(|(part, _)| part.starts_with(row));
        if let Some(worst) = parts.map(|&(_, ratio)| ratio).reduce(f64::min) {
            self.record(row, worst);
        }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.ratios.is_empty(), "no row starts with {:?}", self.chosen);
        println!();
        self.ratios.iter().for_each(|(row, ratio)| println!("{row} {ratio:.2}"));
        Ok(())
    }
}

impl Stopwatch {
    pub fn start() -> anyhow::Result<Self> {
        Ok(Self(Instant::now(), cpu_time()?))
    }

    pub fn stop(self, operations: u64) -> anyhow::Result<Sample> {
        let (wall, cpu) = (self.0.elapsed(), cpu_time()? - self.1);
        Ok(Sample::of(operations, wall.as_nanos() as f64, cpu.as_nanos() as f64))
    }
}

impl Sample {
    pub fn of(operations: u64, wall_nanos: f64, cpu_nanos: f64) -> Self {
        let operations = operations as f64;
        Self { per_second: operations * 1e9 / wall_nanos, cpu_nanos_each: cpu_nanos / operations }
    }
}

fn cpu_time() -> anyhow::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().try_into()?,
    ))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
