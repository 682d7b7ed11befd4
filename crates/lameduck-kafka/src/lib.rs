//! Kafka consumers, on [`rdkafka`], that lose and repeat nothing across shutdowns and rebalances.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_kafka::{Consumer, Context, Message, Topics};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let orders = Topics::connect("localhost:9092", "billing", ["orders"]);
//!     duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_order(order: Message, _cx: Context) -> anyhow::Result<()> {
//!     println!("{} bytes", order.body().len());
//!     Ok(()) // Only now can its offset be committed.
//! }
//! ```
//!
//! Handlers run side by side, and each key's messages in order. When a partition is revoked, or the
//! process is told to stop, the consumer finishes what it has started, commits, and only then lets
//! go. Delivery is at-least-once: it reads transactional topics, but does not commit offsets inside
//! a producer's transaction.
//!
//! TLS and SASL SCRAM need the feature `ssl`, and topics compressed with Zstandard need `zstd`.

mod callbacks;
mod client;
mod commit;
mod config;
mod dead_letter;
mod fault;
mod member;
mod membership;
mod message;
mod output;
mod partition;
mod rebalance;
mod starts;
mod threads;
mod topics;

pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use message::Message;
pub use output::{Output, OutputError};
pub use rdkafka;
pub use topics::Topics;
