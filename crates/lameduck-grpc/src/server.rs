use std::{any::Any, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use lameduck::{BoxError, GateContext, ShutdownGate};
use lameduck_http::{Connection, Listener, Protocols};
use lameduck_tcp::internal::Ledger;
use tonic::{body::Body, service::Routes, transport::server::Connected};
use tower::{Layer, Service};

use crate::{HealthLayer, deadline::Deadlines};

/// A gate that serves tonic routes.
///
/// | From | What a caller sees |
/// |---|---|
/// | the signal | health is `NOT_SERVING`; calls are served |
/// | the end of the notice | GOAWAY; the port closes; health watches end; calls are still served |
/// | the [cutoff](Listener::cutoff) | a new call gets `UNAVAILABLE`, marked [`NEVER_RAN`] |
///
/// A call counts until the last message of its response is written.
///
/// ```
/// use lameduck_grpc::{Listener, Routes, Server};
/// use tonic::{Request, Status, service::InterceptorLayer};
///
/// fn authenticate(request: Request<()>) -> Result<Request<()>, Status> {
///     request.metadata().get("authorization").ok_or_else(|| Status::unauthenticated("who?"))?;
///     Ok(request)
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// # let routes = Routes::default();
/// let server = Server::new(Listener::bind("127.0.0.1:0").await?, routes);
/// duck.add("api", server.layer(InterceptorLayer::new(authenticate)));
/// # Ok(()) }
/// ```
///
/// [`NEVER_RAN`]: crate::NEVER_RAN
#[must_use = "add it to a `Lameduck`"]
#[derive(Debug)]
pub struct Server<S = Routes> {
    http: lameduck_http::Server<S>,
    ledger: Ledger,
}

/// hyper's 200 would stall a channel that carries many long streams.
const MAX_CONCURRENT_STREAMS: u32 = 10_000;

impl<S: 'static> Server<S> {
    /// Serves `listener` with [`Routes`], one generated server, or any tower service like them.
    pub fn new(listener: impl Into<Listener>, mut routes: S) -> Self {
        if let Some(routes) = (&mut routes as &mut dyn Any).downcast_mut::<Routes>() {
            *routes = std::mem::take(routes).prepare();
        }
        let http = lameduck_http::Server::new(listener, routes)
            .protocols(|hyper| _ = hyper.http2().max_concurrent_streams(MAX_CONCURRENT_STREAMS))
            .on_connect(|connection, extensions| _ = extensions.insert(connection.connect_info()));
        Self { http, ledger: Ledger::default() }
    }

    /// Wraps the routes in a tower layer or an `InterceptorLayer`. As in axum, the last one added
    /// sees a call first.
    pub fn layer<L: Layer<S>>(self, layer: L) -> Server<L::Service> {
        self.with(|http| http.map(|listener, routes| (listener, layer.layer(routes))))
    }

    /// Serves over TLS, offering `h2` by ALPN unless `config` has a list of its own. With the
    /// feature `tls-ring` or `tls-aws-lc`, handlers have `Request::peer_certs`.
    #[cfg(feature = "tls")]
    pub fn tls(self, mut config: tokio_rustls::rustls::ServerConfig) -> Self {
        use tokio_rustls::{TlsAcceptor, server::TlsStream};

        if config.alpn_protocols.is_empty() {
            config.alpn_protocols.push(b"h2".to_vec());
        }
        let acceptor = TlsAcceptor::from(std::sync::Arc::new(config));
        let accept = move |connection| acceptor.accept(connection);
        self.with(|http| http.map(|listener, routes| (listener.handshake(accept), routes)))
            .on_connect(|connection, extensions| {
                if let Some(stream) = connection.get_ref::<TlsStream<Connection>>() {
                    extensions.insert(stream.connect_info());
                }
            })
    }

    /// How long a connection may have no call before it is sent GOAWAY. The default is 15 minutes.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.with(|http| http.idle_timeout(timeout))
    }

    /// Changes hyper's settings: windows, keep-alive pings, limits on headers and streams.
    pub fn protocols(self, configure: impl FnOnce(&mut Protocols)) -> Self {
        self.with(|http| http.protocols(configure))
    }

    /// As [`lameduck_http::Server::on_connect`].
    pub fn on_connect(
        self,
        add: impl Fn(&Connection, &mut http::Extensions) + Send + Sync + 'static,
    ) -> Self {
        self.with(|http| http.on_connect(add))
    }

    fn with<T>(
        self,
        change: impl FnOnce(lameduck_http::Server<S>) -> lameduck_http::Server<T>,
    ) -> Server<T> {
        Server { http: change(self.http), ledger: self.ledger }
    }
}

impl<S, B> ShutdownGate for Server<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    async fn start(&self, gate: GateContext) -> Result<(), BoxError> {
        self.http.start_in(&self.ledger, gate, |routes| Deadlines(HealthLayer.layer(routes)))
    }

    lameduck_tcp::drained_by_ledger!();
}
