#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Server`] is the gate.
//! - [`Hosted`] is the gate for a service that keeps `axum::serve` or tonic's own server.
//! - [`Probes`] answers `/readyz` and `/livez`.
//! - [`Context`] tells a stream or a WebSocket when to end.

mod body;
mod connection;
mod context;
mod hosted;
mod probes;
mod refusal;
mod server;
mod track;
mod upgrade;
mod wire;

pub use context::Context;
pub use hosted::{Hosted, Stop, TrackLayer};
pub use hyper::{self, body::Incoming};
pub use lameduck_tcp::{Connection, Listener};
pub use probes::Probes;
pub use refusal::NEVER_RAN;
pub use server::{Protocols, Server};

// They are in signatures, but nobody has to name them.
#[doc(hidden)]
pub use crate::{body::TrackedBody, hosted::Track, track::TrackFuture, upgrade::Executor};
