#![doc = include_str!("../README.md")]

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
