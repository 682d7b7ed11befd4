#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Server`] calls a handler for each frame of any [`codec`].
//! - [`RawServer`] hands each [`Connection`] to a loop of your own.
//! - [`Listener`] has what they share with `lameduck-http` and `lameduck-grpc`: TLS, the connection
//!   limit and the cutoff.

mod accept;
mod alarm;
mod caught;
mod connection;
mod context;
mod framed;
mod ledger;
mod linger;
mod listener;
mod raw;
mod socket;

pub use connection::Connection;
pub use context::{Context, Ticket};
pub use framed::{Refused, Server};
pub use listener::Listener;
pub use raw::RawServer;
pub use tokio_util::codec;

/// What `lameduck-http` and `lameduck-grpc` are built on. It changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        accept::serve,
        alarm::alarm,
        context::WeakContext,
        ledger::{DEFAULT_CUTOFF, Intake, Ledger, Once},
    };
}
