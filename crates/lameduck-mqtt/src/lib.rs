#![doc = include_str!("../README.md")]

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
