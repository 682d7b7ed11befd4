//! The engine through its public interface, under paused time.

mod broadcast;
mod broker;
mod failures;
mod handling;
mod stopping;
mod telemetry;

use std::time::Duration;

use broker::{Broker, Job};
use lameduck::{Lameduck, Report, ShutdownGate};
use lameduck_consumer::{Consumer, Context, Handback, SourceError, Verdict};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn nap(millis: u64) -> anyhow::Result<()> {
    tokio::time::sleep(ms(millis)).await;
    Ok(())
}

fn duck(stop_at: u64) -> Lameduck {
    Lameduck::embedded().trigger(nap(stop_at)).build().unwrap()
}

async fn run(stop_at: u64, gate: impl ShutdownGate) -> Report {
    let duck = duck(stop_at);
    duck.add("jobs", gate);
    duck.run().await
}

#[track_caller]
fn assert_unclean(report: &Report, reason: &str) {
    assert!(!report.is_clean() && report.to_string().contains(reason), "{report}");
}
