//! Tools for testing a shutdown.
//!
//! To test a handler, consume from a [`MemoryQueue`] and [`stop_after`] some time. Under Tokio's
//! paused clock it takes no real time, and comes out the same on every run.
//!
//! ```
//! # use std::time::Duration;
//! use lameduck_test::{Consumer, Context, Item, MemoryQueue, stop_after};
//!
//! async fn export(pages: Item<u32>, cx: Context) -> anyhow::Result<()> {
//!     for _ in 0..*pages {
//!         cx.checkpoint()?;
//!         tokio::time::sleep(Duration::from_secs(1)).await;
//!     }
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! // In a #[tokio::test(start_paused = true)]:
//! let exports = MemoryQueue::from_iter([2, 500]);
//! let gate = Consumer::new(exports.clone()).handle(export);
//! let report = stop_after(Duration::from_secs(5), gate).await;
//! assert!(report.is_clean(), "{report}");
//! assert_eq!((exports.acked(), exports.waiting()), (vec![2], vec![500]));
//! # }
//! ```
//!
//! To test an adapter, run the [`conformance`] suite on it.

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
