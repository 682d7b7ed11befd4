//! Real processes, real signals and real brokers. `tests/run` starts the brokers.

mod bullmq;
mod clusters;
mod kafka;
mod mqtt;
mod nats;
mod outages;
mod payloads;
mod postgres;
mod process;
mod promises;
mod rabbitmq;
mod redis;
mod servers;
mod support;
mod tls;
