//! Serves an axum router or any tower service over HTTP/1 and HTTP/2, and restarts without failing
//! a request.
//!
//! - [`Server`] is the gate.
//! - [`Hosted`] is the gate for a service that keeps `axum::serve` or tonic's own server.
//! - [`Probes`] answers `/readyz` and `/livez`.
//! - [`Context`] tells a stream or a WebSocket when to end.
//!
//! ```
//! use axum::{Router, routing::get};
//! use lameduck::{Lameduck, Report};
//! use lameduck_http::{Listener, Probes, Server};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let app = Router::new().route("/", get(async || "hello"));
//!     duck.add("api", Server::new(Listener::bind("127.0.0.1:0").await?, app));
//!     Probes::new(duck.tracker()).serve(Listener::bind("127.0.0.1:0").await?)?;
//! #   duck.tracker().shut_down();
//!     Ok(duck.run().await)
//! }
//! ```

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
