//! A transactional outbox whose relay drains on shutdown, and idempotency keys, on [`sqlx`].
//!
//! ```no_run
//! use lameduck::{Lameduck, Report};
//! use lameduck_postgres::{Event, Outbox, Record, sqlx::PgPool};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let pool = PgPool::connect("postgres://localhost/shop").await?;
//!     let outbox = Outbox::new("outbox")?;
//!     outbox.migrate(&pool).await?;
//!
//!     // The event exists only if the transaction commits.
//!     let mut tx = pool.begin().await?;
//!     outbox.enqueue(&mut tx, Event::new("orders", "order-7", "placed")).await?;
//!     tx.commit().await?;
//!
//!     duck.add("relay", outbox.relay(pool).publish(to_broker));
//!     Ok(duck.run().await)
//! }
//!
//! async fn to_broker(record: Record) -> anyhow::Result<()> {
//!     println!("{} bytes for {}", record.payload().len(), record.topic());
//!     Ok(()) // Only once the broker has confirmed it.
//! }
//! ```
//!
//! - [`Outbox`] writes events in your transaction, and its [`Relay`] publishes them at least once,
//!   in each key's order.
//! - [`Idempotency`] makes the repeats that a crash can cause harmless to whoever receives them.
//!
//! For TLS, turn on the feature `rustls` or `native-tls`.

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
