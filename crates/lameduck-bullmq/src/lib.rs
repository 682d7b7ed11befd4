#![doc = include_str!("../README.md")]

mod job;
mod markers;
mod outage;
mod queue;
mod session;
mod stopping;

pub use bullmq;
pub use job::Job;
pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use queue::Queue;
pub use serde_json;
