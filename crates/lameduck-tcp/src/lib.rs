//! TCP and Unix socket servers that restart without cutting a reply.
//!
//! - [`Server`] calls a handler for each frame of any [`codec`].
//! - [`RawServer`] hands each [`Connection`] to a loop of your own.
//! - [`Listener`] has what they share with `lameduck-http` and `lameduck-grpc`: TLS, the connection
//!   limit and the cutoff.
//!
//! When the notice ends, the listener takes what is queued and closes. Each connection is hung up
//! as soon as it owes nothing, so that its caller moves to a peer.
//!
//! ```
//! use lameduck::{Lameduck, Report};
//! use lameduck_tcp::{Context, Listener, Server, codec::LinesCodec};
//!
//! async fn shout(line: String, _: Context) -> anyhow::Result<Option<String>> {
//!     Ok(Some(line.to_uppercase()))
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     let listener = Listener::bind("127.0.0.1:0").await?;
//!     duck.add("shout", Server::new(listener, LinesCodec::new(), shout));
//! #   duck.tracker().shut_down();
//!     Ok(duck.run().await)
//! }
//! ```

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
