//! BullMQ workers, on the official [`bullmq`] crate, that finish their active jobs and spend no
//! attempt when the process is told to stop.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_bullmq::{Consumer, Context, Job, Queue};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let emails = Queue::connect("redis://localhost", "emails");
//!     duck.add("emails", Consumer::new(emails).concurrency(32).handle(on_email));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_email(job: Job, _cx: Context) -> anyhow::Result<()> {
//!     println!("writing to {}", job.data()["to"]);
//!     Ok(()) // Only now is it completed.
//! }
//! ```
//!
//! At the shutdown the worker stops fetching, finishes what is running with its locks renewed, and
//! moves the jobs that it has not started back to the head of the queue.
//!
//! For `rediss://`, turn on the feature `rustls`, or install a rustls provider yourself.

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
