//! RabbitMQ consumers, on [`lapin`], that lose and repeat nothing when the process is told to stop.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_rabbitmq::{Consumer, Context, Message, Queue};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let orders = Queue::connect("amqp://localhost", "orders");
//!     duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_order(order: Message, _cx: Context) -> anyhow::Result<()> {
//!     println!("{} bytes", order.body().len());
//!     Ok(()) // Only now is it acknowledged.
//! }
//! ```
//!
//! At the shutdown the consumer cancels its subscription, finishes what is running, makes sure that
//! the queue has its acknowledgements, and closes its channel, which hands the rest to its peers.
//!
//! For `amqps://`, turn on one of the features `rustls`, `native-tls` and `openssl`.

mod dial;
mod message;
mod queue;
mod receive;
mod release;
mod reply;
mod subscription;
mod tags;

pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use lapin;
pub use message::Message;
pub use queue::Queue;
pub use reply::ReplyError;
