//! An adapter of your own, for a queue with a visibility timeout. `adapter.rs` is all of it.
//!
//! `cargo run --example custom` runs it until Ctrl-C, and `cargo test --example custom` puts it
//! through the conformance suite.

mod adapter;
mod cloud;
#[cfg(test)]
mod tests;

use std::time::Duration;

use adapter::{Job, JobQueue};
use lameduck::{Lameduck, Report};
use lameduck_consumer::{Consumer, Context};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    let client = cloud::Client::new(Duration::from_secs(3));
    (0..1_000).for_each(|id| client.send(id.to_string()));
    duck.add("jobs", Consumer::new(JobQueue(client.clone())).concurrency(4).handle(on_job));

    let report = duck.run().await;
    println!("{} jobs are left in the queue", client.count());
    Ok(report)
}

async fn on_job(job: Job, _cx: Context) -> anyhow::Result<()> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("did job {}", job.body());
    Ok(())
}
