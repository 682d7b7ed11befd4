//! A shop that takes orders over HTTP and gRPC, announces them on Kafka, and charges for them from
//! a RabbitMQ queue. `main.rs` puts the parts together.

pub mod charges;
pub mod cleanup;
mod config;
pub mod grpc;
pub mod http;
pub mod orders;
mod publisher;
mod store;
pub mod telemetry;
mod trace;

pub use config::{Config, GRACE_PERIOD};
pub use publisher::Publisher;
pub use store::Store;
