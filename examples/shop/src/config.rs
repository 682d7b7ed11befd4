use std::{net::SocketAddr, time::Duration};

use rdkafka::ClientConfig;

/// The time between SIGTERM and SIGKILL: `terminationGracePeriodSeconds` in `kubernetes.yaml`.
pub const GRACE_PERIOD: Duration = Duration::from_secs(45);

/// Takes orders, announces them and charges for them.
#[derive(clap::Parser)]
#[expect(missing_debug_implementations, reason = "the URLs hold passwords")]
pub struct Config {
    /// Where the HTTP API listens.
    #[arg(long, env, default_value = "127.0.0.1:8080")]
    pub http_address: SocketAddr,
    /// Where the gRPC API listens.
    #[arg(long, env, default_value = "127.0.0.1:50051")]
    pub grpc_address: SocketAddr,
    /// Where the probes and the metrics are served.
    #[arg(long, env, default_value = "127.0.0.1:8081")]
    pub admin_address: SocketAddr,
    /// The PostgreSQL database.
    #[arg(long, env, hide_env_values = true)]
    #[arg(default_value = "postgres://postgres:postgres@127.0.0.1/postgres")]
    pub database_url: String,
    /// The RabbitMQ broker.
    #[arg(long, env, hide_env_values = true, default_value = "amqp://127.0.0.1")]
    pub amqp_url: String,
    /// Kafka's bootstrap servers.
    #[arg(long, env, default_value = "127.0.0.1:9092")]
    pub kafka_url: String,
    /// The Kafka topic on which orders are announced.
    #[arg(long, env, default_value = "orders")]
    pub orders_topic: String,
    /// The RabbitMQ queue of orders to charge for.
    #[arg(long, env, default_value = "charges")]
    pub charges_queue: String,
}

impl Config {
    /// What every Kafka client starts from.
    pub fn kafka(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.kafka_url).clone()
    }
}
