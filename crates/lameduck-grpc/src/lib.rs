#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Server`] is the gate.
//! - [`Hosted`] and [`HealthLayer`] are for a service that keeps tonic's own server.
//! - [`Retry`] is the client's half: it sends again only the calls that never ran.

mod deadline;
mod health;
mod replay;
mod retry;
mod server;

pub use health::HealthLayer;
#[doc(hidden)]
pub use health::WithHealth;
pub use lameduck_http::{
    Connection, Context, Hosted, Listener, NEVER_RAN, Protocols, Stop, TrackLayer,
};
pub use retry::{Retry, RetryLayer};
pub use server::Server;
#[cfg(feature = "tls")]
pub use tokio_rustls;
pub use tonic::{self, service::Routes};
pub use tonic_health;
