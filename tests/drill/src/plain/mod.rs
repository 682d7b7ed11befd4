//! The baseline: each client library's documented loop, with its documented shutdown.

mod bullmq;
mod kafka;
mod mqtt;
mod nats;
mod rabbitmq;
mod redis;
mod servers;
mod tasks;

use std::sync::Arc;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use worker::{Args, Journal, Transport};

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let journal = Arc::new(Journal::open(&args.journal)?);
    let mut sigterm = signal(SignalKind::terminate())?;
    let stop = sigterm.recv();
    match args.transport {
        Transport::Bullmq => bullmq::run(&args, journal, stop).await,
        Transport::Charges | Transport::Outbox => anyhow::bail!("sqlx documents no such loop"),
        Transport::Grpc | Transport::Http | Transport::Tcp => {
            servers::run(&args, journal, stop).await
        }
        Transport::Kafka => kafka::run(&args, journal, stop).await,
        Transport::Mqtt => mqtt::run(&args, journal, stop).await,
        Transport::Rabbitmq => rabbitmq::run(&args, journal, stop).await,
        Transport::Nats => nats::subject(&args, journal, stop).await,
        Transport::Jetstream => nats::jetstream(&args, journal, stop).await,
        Transport::RedisStream => redis::stream(&args, journal, stop).await,
        Transport::RedisPubsub => redis::channel(&args, journal, stop).await,
    }
}
