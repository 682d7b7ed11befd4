//! Real processes, real signals and real brokers. `tests/run` starts the brokers.

mod bullmq;
mod postgres;
mod process;
mod rabbitmq;
mod servers;
mod support;
