//! For each transport, how to create a source and publish to it.

pub mod bullmq;
pub mod kafka;
pub mod mqtt;
pub mod nats;
pub mod postgres;
pub mod rabbitmq;
pub mod redis;
mod route;

use anyhow::Context;
pub use route::Route;

/// A fresh source of jobs.
#[expect(async_fn_in_trait, reason = "the drill never sends these futures to another thread")]
pub trait Rig {
    /// The worker's arguments, apart from `--journal` and `--concurrency`.
    fn arguments(&self) -> Vec<String>;

    /// How many workers run at a time. A single one is stopped before its successor starts.
    fn workers(&self) -> usize {
        3
    }

    /// Where jobs keep an order, the number that their IDs are divided by to give their keys.
    fn keys(&self) -> Option<u64> {
        None
    }

    /// Publishes the jobs, and returns once the broker has them.
    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()>;

    /// What the broker still has, once no worker runs.
    async fn leftovers(&self) -> anyhow::Result<Leftovers>;

    /// After a restart of the broker. Fails until it can take jobs again.
    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.leftovers().await.map(drop)
    }

    /// Frees the broker's memory.
    async fn discard(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Where each worker gets a copy of every job, how many copies the broker has sent.
    fn copies(&self) -> Option<u64> {
        None
    }
}

/// What the broker still has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leftovers {
    /// Messages that a new worker would get.
    pub waiting: u64,
    /// Messages that it gave up on.
    pub dead_lettered: u64,
}

/// A broker's address from the environment.
pub fn broker_url(variable: &str) -> anyhow::Result<String> {
    let url = std::env::var(variable).ok().map(|url| url.trim().to_owned());
    url.filter(|url| !url.is_empty()).with_context(|| {
        format!("{variable} is not set. Set it, or put `tests/with-brokers` before the command")
    })
}

/// A name that no other run uses.
pub fn unique_name() -> String {
    format!("drill-{:016x}", fastrand::u64(..))
}

/// The worker's arguments for a source.
pub fn arguments(transport: &str, url: &str, source: &str) -> Vec<String> {
    [transport, "--url", url, "--source", source].map(String::from).into()
}
