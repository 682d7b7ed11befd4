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
    /// Of this process, which includes no broker.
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
        let best_peer =
            |round: usize| samples[1..].iter().map(|s| s[round].per_second).fold(0.0, f64::max);
        let ratios = (0..rounds).map(|round| samples[0][round].per_second / best_peer(round));
        self.record(row, median(ratios));
        Ok(())
    }

    pub fn record(&mut self, row: &str, ratio: f64) {
        self.ratios.push((row.to_owned(), ratio));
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
        Ok(Sample {
            per_second: operations as f64 / self.0.elapsed().as_secs_f64(),
            cpu_nanos_each: (cpu_time()? - self.1).as_nanos() as f64 / operations as f64,
        })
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
