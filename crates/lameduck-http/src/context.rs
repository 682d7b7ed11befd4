use std::{net::SocketAddr, sync::Arc};

use axum_core::extract::FromRequestParts;
use http::{StatusCode, request::Parts};
use lameduck::{CancellationToken, Guard, ShuttingDown, Tracker};
use lameduck_tcp::Ticket;
use tokio::task::JoinHandle;

/// A request's view of the shutdown: an axum extractor, and in every request's extensions.
///
/// The request counts for as long as a clone of it lives.
///
/// ```
/// use axum::response::{IntoResponse, Sse, sse::Event};
/// use futures_util::{StreamExt, stream};
/// use lameduck_http::Context;
///
/// async fn events(cx: Context) -> impl IntoResponse {
///     let events = stream::pending::<Result<Event, axum::Error>>();
///     // The browser reconnects, to a peer.
///     Sse::new(events.take_until(cx.stopping().cancelled_owned()))
/// }
/// # let _: axum::Router = axum::Router::new().route("/", axum::routing::get(events));
/// ```
#[derive(Clone, Debug)]
pub struct Context(pub(crate) Arc<Ticket>);

impl Context {
    pub(crate) fn connection(&self) -> &lameduck_tcp::Context {
        self.0.context()
    }

    /// Fires when the notice ends and the server is paused: time for a stream to end.
    pub fn stopping(&self) -> CancellationToken {
        self.connection().stopping()
    }

    /// An error once the server is paused. Return it, and the caller is told to go elsewhere.
    pub fn checkpoint(&self) -> Result<(), ShuttingDown> {
        self.connection().checkpoint()
    }

    /// Fires shortly before the server's deadline: save progress now.
    pub fn expiring(&self) -> CancellationToken {
        self.connection().expiring()
    }

    /// Admits more work, even during the drain. The reply does not wait for it.
    pub fn child(&self) -> Guard {
        self.connection().child()
    }

    /// Spawns a [child](Self::child) task, which is aborted if it outlives the deadline.
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.child().into_task(future)
    }

    /// The process's tracker.
    pub fn tracker(&self) -> &Tracker {
        self.connection().tracker()
    }

    /// The caller's address. There is none on a Unix socket or a [`Hosted`](crate::Hosted) server.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.connection().peer_addr()
    }
}

impl<State: Sync> FromRequestParts<State> for Context {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &State) -> Result<Self, Self::Rejection> {
        let missing = "this route needs lameduck_http::Server, or the layer of Hosted";
        parts.extensions.get().cloned().ok_or((StatusCode::INTERNAL_SERVER_ERROR, missing))
    }
}
