#![doc = include_str!("../README.md")]

pub mod conformance;
mod item;
mod queue;

use std::time::Duration;

pub use item::Item;
use lameduck::{Lameduck, Report, ShutdownGate};
pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use queue::MemoryQueue;

/// Runs `gate` for this long, and then shuts it down on the default budget.
///
/// For another budget or several gates, build a [`Lameduck::embedded`] with a trigger.
pub async fn stop_after(running: Duration, gate: impl ShutdownGate) -> Report {
    let duck = Lameduck::embedded().trigger(tokio::time::sleep(running)).build();
    let duck = duck.expect("the default settings are valid");
    duck.add("test", gate);
    duck.run().await
}
