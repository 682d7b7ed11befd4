//! Serves tonic routes, and restarts without failing a call.
//!
//! - [`Server`] is the gate.
//! - [`Hosted`] and [`HealthLayer`] are for a service that keeps tonic's own server.
//! - [`Retry`] is the client's half: it sends again only the calls that never ran.
//!
//! In a handler, `?` turns [`ShuttingDown`](lameduck::ShuttingDown) into `UNAVAILABLE` with retry
//! pushback, and a [`Context`] is in the request's extensions.
//!
//! ```
//! use lameduck::{Lameduck, Report};
//! use lameduck_grpc::{Listener, Routes, Server};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let routes = Routes::default(); // .add_service(OrdersServer::new(orders))
//!     duck.add("api", Server::new(Listener::bind("127.0.0.1:0").await?, routes));
//! #   duck.tracker().shut_down();
//!     Ok(duck.run().await)
//! }
//! ```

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
