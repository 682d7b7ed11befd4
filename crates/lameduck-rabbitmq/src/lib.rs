#![doc = include_str!("../README.md")]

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
