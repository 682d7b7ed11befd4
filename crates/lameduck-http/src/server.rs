use std::{fmt, sync::Arc, time::Duration};

use http::{Extensions, Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper_util::{rt::TokioTimer, server::conn::auto};
use lameduck::{BoxError, GateContext, ShutdownGate};
use lameduck_tcp::{
    Connection, Listener,
    internal::{self, Ledger, Once},
};
use tower::{Service, ServiceExt};

use crate::{Executor, connection, upgrade};

/// hyper's settings for HTTP/1 and HTTP/2.
pub type Protocols = auto::Builder<Executor>;

/// A gate that serves an axum router, or any tower service, over HTTP/1 and HTTP/2.
///
/// | From | HTTP/1 | HTTP/2 |
/// |---|---|---|
/// | the signal | responses say `Connection: close` | |
/// | the end of the notice | the port closes | the port closes, and GOAWAY is sent |
/// | the [cutoff](Listener::cutoff) | 503, and idle connections close | the same |
///
/// A request counts until its body's last byte is written, and an upgraded one until it closes.
///
/// ```
/// # use std::time::Duration;
/// use lameduck_http::{Listener, Server};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// # let app: axum::Router = axum::Router::new();
/// let server = Server::new(Listener::bind("127.0.0.1:0").await?, app)
///     .header_read_timeout(Duration::from_secs(5))
///     .protocols(|hyper| drop(hyper.http2().max_concurrent_streams(500)));
/// duck.add("api", server);
/// # Ok(()) }
/// ```
#[must_use = "add it to a `Lameduck`"]
pub struct Server<S> {
    setup: Once<(Listener, S)>,
    options: Options,
    ledger: Ledger,
}

type OnConnect = Arc<dyn Fn(&Connection, &mut Extensions) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) protocols: Protocols,
    pub(crate) header_read_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) on_connect: Vec<OnConnect>,
}

impl<S> Server<S> {
    /// Serves `listener` with a clone of `service` for each request.
    pub fn new(listener: impl Into<Listener>, service: S) -> Self {
        let mut protocols = Protocols::new(Executor);
        // hyper's own header-read timeout also runs while a connection is idle.
        protocols.http1().timer(TokioTimer::new()).header_read_timeout(None);
        protocols.http2().timer(TokioTimer::new()).enable_connect_protocol();
        let options = Options {
            protocols,
            header_read_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(15 * 60),
            on_connect: Vec::new(),
        };
        Self { setup: Once::new((listener.into(), service)), options, ledger: Ledger::default() }
    }

    /// How long a new connection may stay silent, and an HTTP/1 request's head may take from its
    /// first byte. The default is 30 s.
    pub fn header_read_timeout(mut self, timeout: Duration) -> Self {
        self.options.header_read_timeout = timeout;
        self
    }

    /// How long a connection may have no request, to within a quarter more. The default is 15
    /// minutes. Keep it above your load balancer's, or closing will race what it sends.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.options.idle_timeout = timeout;
        self
    }

    /// Changes hyper's settings: windows, keep-alive pings, limits on headers and streams.
    pub fn protocols(mut self, configure: impl FnOnce(&mut Protocols)) -> Self {
        configure(&mut self.options.protocols);
        self
    }

    /// Looks at each new connection. What `add` inserts, such as a client certificate, is in the
    /// extensions of all its requests.
    pub fn on_connect(
        mut self,
        add: impl Fn(&Connection, &mut Extensions) + Send + Sync + 'static,
    ) -> Self {
        self.options.on_connect.push(Arc::new(add));
        self
    }

    /// Lets handlers extract `ConnectInfo<SocketAddr>`, as axum's
    /// `into_make_service_with_connect_info` does.
    #[cfg(feature = "axum")]
    pub fn connect_info(self) -> Self {
        self.on_connect(|connection, extensions| {
            if let Some(peer) = connection.context().peer_addr() {
                extensions.insert(axum::extract::ConnectInfo(peer));
            }
        })
    }

    /// Changes the listener and the service, for a protocol that is built on this one.
    #[doc(hidden)]
    pub fn map<T>(self, change: impl FnOnce(Listener, S) -> (Listener, T)) -> Server<T> {
        let setup = self.setup.map(|(listener, service)| change(listener, service));
        Server { setup, options: self.options, ledger: self.ledger }
    }

    /// Starts serving what `wrap` makes of the service, in a ledger of the caller's.
    #[doc(hidden)]
    pub fn start_in<T, B>(
        &self,
        ledger: &Ledger,
        gate: GateContext,
        wrap: impl FnOnce(S) -> T,
    ) -> Result<(), BoxError>
    where
        T: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        T::Error: Into<BoxError>,
        T::Future: Send,
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        if self.options.header_read_timeout.is_zero() || self.options.idle_timeout.is_zero() {
            return Err("header_read_timeout and idle_timeout must be above zero".into());
        }
        let (listener, service) = self.setup.take()?;
        let service = wrap(service).map_err(Into::into as fn(T::Error) -> BoxError);
        let options = Arc::new(self.options.clone());
        internal::serve(ledger, gate, listener, move |connection| {
            upgrade::watch(connection::serve(connection, service, options))
        })
    }
}

impl<S, B> ShutdownGate for Server<S>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    async fn start(&self, gate: GateContext) -> Result<(), BoxError> {
        self.start_in(&self.ledger, gate, prepared)
    }

    lameduck_tcp::drained_by_ledger!();
}

/// Builds a router's routes once, as `axum::serve` does, instead of for each request.
#[cfg(feature = "axum")]
fn prepared<S: 'static>(mut service: S) -> S {
    if let Some(router) = (&mut service as &mut dyn std::any::Any).downcast_mut::<axum::Router>() {
        *router = std::mem::take(router).with_state(());
    }
    service
}

#[cfg(not(feature = "axum"))]
use std::convert::identity as prepared;

impl<S> fmt::Debug for Server<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("protocols", &self.options.protocols).finish_non_exhaustive()
    }
}
