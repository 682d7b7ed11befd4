#![doc = include_str!("../README.md")]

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
