//! MQTT subscribers, on [`rumqttc`], that lose and repeat nothing when the process is told to stop.
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_mqtt::{Consumer, Context, Message, Subscription};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let readings = Subscription::connect("mqtt://localhost", ["$share/store/meters/+"]);
//!     duck.add("readings", Consumer::new(readings).concurrency(32).handle(on_reading));
//!     Ok(duck.run().await)
//! }
//!
//! async fn on_reading(reading: Message, _cx: Context) -> anyhow::Result<()> {
//!     println!("{} bytes on {}", reading.body().len(), reading.topic());
//!     Ok(()) // Only now is it acknowledged.
//! }
//! ```
//!
//! MQTT 3.1.1 and 5 are supported, with QoS 0, 1 and 2. The drain follows from the session:
//!
//! | Subscription | At the shutdown | Start the successor |
//! |---|---|---|
//! | shared, or a clean session | unsubscribes, and handles all that the broker still owes it | first |
//! | a persistent session | stays subscribed, and leaves what it has not started to the session | afterwards |
//!
//! For TLS, turn on the feature `rustls` or `native-tls` and use [`Subscription::connect_with`].

mod connection;
mod drain;
mod inbox;
mod link;
mod message;
mod options;
mod outbox;
mod publisher;
mod subscription;
mod wire;

pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use message::Message;
pub use options::Options;
pub use publisher::{PublishError, PublishOptions, Publisher};
pub use rumqttc::{self, QoS};
pub use subscription::Subscription;
