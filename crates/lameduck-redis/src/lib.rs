#![doc = include_str!("../README.md")]

mod channel;
mod dial;
mod message;
mod stream;

pub use channel::Channel;
pub use lameduck_consumer::{Consumer, ConsumerGate, Context, Deliveries, Delivery, Verdict};
pub use message::Message;
pub use redis;
pub use stream::{Entry, Stream};
