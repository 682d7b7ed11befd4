#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Outbox`] writes events in your transaction, and its [`Relay`] publishes them at least once,
//!   in each key's order.
//! - [`Idempotency`] makes the repeats that a crash can cause harmless to whoever receives them.

mod connection;
mod error;
mod event;
mod idempotency;
mod migrations;
mod outbox;
mod relay;
mod table;

pub use error::Error;
pub use event::{Event, Record};
pub use idempotency::Idempotency;
pub use outbox::Outbox;
pub use relay::{Relay, RelayGate};
pub use sqlx;
