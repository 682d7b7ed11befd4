//! Redis Streams and pub/sub consumers, on the [`redis`] crate, that lose and repeat nothing when
//! the process is told to stop.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_redis::{Consumer, Context, Entry, Stream};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let orders = Stream::connect("redis://localhost", "orders", "billing");
//!     duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_order(order: Entry, _cx: Context) -> anyhow::Result<()> {
//!     println!("{} is for {:?}", order.id(), order.get("item"));
//!     Ok(()) // Only now is it acknowledged.
//! }
//! ```
//!
//! At the shutdown a [`Stream`] consumer ends its blocked read, finishes what is running, hands the
//! rest to its peers and leaves the group. A [`Channel`] unsubscribes, and handles all that the
//! server had sent.
//!
//! For `rediss://`, turn on one of the features `rustls` and `native-tls`.

mod channel;
mod dial;
mod message;
mod stream;

pub use channel::Channel;
pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use message::Message;
pub use redis;
pub use stream::{Entry, Stream};
