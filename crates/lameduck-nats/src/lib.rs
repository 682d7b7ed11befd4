//! NATS and JetStream consumers, on [`async_nats`], that lose and repeat nothing when the process
//! is told to stop.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_nats::{Consumer, Context, JetStream, JetStreamMessage, Message, Subject};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let quotes = Subject::connect("nats://localhost", "quotes.*").queue_group("pricing");
//!     duck.add("quotes", Consumer::new(quotes).handle(on_quote));
//!     let orders = JetStream::connect("nats://localhost", "ORDERS", "billing");
//!     duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_quote(request: Message, _cx: Context) -> anyhow::Result<()> {
//!     Ok(request.reply("42").await?)
//! }
//!
//! async fn on_order(order: JetStreamMessage, _cx: Context) -> anyhow::Result<()> {
//!     println!("{} bytes", order.body().len());
//!     Ok(()) // Only now is it acknowledged.
//! }
//! ```
//!
//! At the shutdown a [`Subject`] unsubscribes, handles all that the server had sent, and makes sure
//! that the server has its replies. A [`JetStream`] consumer ends its pulls, finishes what is
//! running, and hands the rest to its peers at once.
//!
//! For TLS, turn on one of the features `ring` and `aws-lc-rs`. For credentials files, `nkeys`.

mod dial;
mod jetstream;
mod link;
mod message;
mod subject;

pub use async_nats;
pub use jetstream::{JetStream, JetStreamMessage};
pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use message::Message;
pub use subject::Subject;
