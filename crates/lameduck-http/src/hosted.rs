//! The gate for a server that keeps its own accept loop.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    task::{self, Poll},
    time::Duration,
};

use http::{Request, Response};
use http_body::Body;
use lameduck::{BoxError, GateContext, HookOutput, ShutdownGate};
use lameduck_tcp::internal::{DEFAULT_CUTOFF, Ledger, Once, WeakContext};
use tokio::time::sleep;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tower::{Layer, Service};

use crate::{TrackFuture, TrackedBody};

/// The time for the server to flush after its last request, if it does not return sooner.
const LAST_WRITES: Duration = Duration::from_millis(200);

/// Resolves when the notice ends: the shutdown signal for a [`Hosted`] server.
pub type Stop = WaitForCancellationFutureOwned;

/// A gate for a service that keeps `axum::serve` or tonic's own server.
///
/// Its requests are counted, named and refused as a [`Server`](crate::Server)'s are, and a caller
/// that is owed nothing cannot hold the exit. The sockets stay the server's, though: it closes idle
/// ones at once and without lingering, and an upgraded request counts only while its handler keeps
/// the [`Context`](crate::Context).
///
/// ```
/// use lameduck_http::Hosted;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// # let app: axum::Router = axum::Router::new();
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let api = Hosted::new(|track, stop| {
///     axum::serve(listener, app.layer(track)).with_graceful_shutdown(stop)
/// });
/// duck.add("api", api);
/// # Ok(()) }
/// ```
#[must_use = "add it to a `Lameduck`"]
pub struct Hosted<F> {
    serve: Once<F>,
    cutoff: Duration,
    ledger: Ledger,
}

impl<F> Hosted<F> {
    /// Calls `serve` when the gate starts, and runs the server that it returns.
    pub fn new<Serving>(serve: F) -> Self
    where
        F: FnOnce(TrackLayer, Stop) -> Serving + Send + 'static,
        Serving: IntoFuture<Output: HookOutput, IntoFuture: Send + 'static>,
    {
        Self { serve: Once::new(serve), cutoff: DEFAULT_CUTOFF, ledger: Ledger::default() }
    }

    /// As [`Listener::cutoff`](crate::Listener::cutoff).
    pub fn cutoff(self, cutoff: Duration) -> Self {
        Self { cutoff, ..self }
    }
}

impl<F, Serving> ShutdownGate for Hosted<F>
where
    F: FnOnce(TrackLayer, Stop) -> Serving + Send + 'static,
    Serving: IntoFuture<Output: HookOutput, IntoFuture: Send + 'static>,
{
    async fn start(&self, gate: GateContext) -> Result<(), BoxError> {
        let serve = self.serve.take()?;
        self.ledger.start(gate, self.cutoff, |intake| {
            let cx = intake.admit(None);
            let server = serve(TrackLayer(cx.downgrade()), cx.stopping().cancelled_owned());
            let server = server.into_future();
            async move {
                let mut server = pin!(server);
                let owes_nothing = async move {
                    cx.cutoff().await;
                    poll_fn(|task| cx.poll_idle(task)).await;
                    sleep(cx.affordable(LAST_WRITES)).await;
                };
                tokio::select! {
                    ended = &mut server => return ended.into_result(),
                    () = owes_nothing => {}
                }
                server.await.into_result()
            }
        })
    }

    lameduck_tcp::drained_by_ledger!();
}

impl<F> fmt::Debug for Hosted<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosted").field("cutoff", &self.cutoff).finish_non_exhaustive()
    }
}

/// The layer that counts a [`Hosted`] server's requests. Put it outermost.
#[derive(Clone, Debug)]
#[must_use = "without the layer, the drain does not wait for requests"]
pub struct TrackLayer(WeakContext);

impl<S> Layer<S> for TrackLayer {
    type Service = Track<S>;

    fn layer(&self, service: S) -> Track<S> {
        Track { service, cx: self.0.clone() }
    }
}

/// A service in a [`TrackLayer`].
#[derive(Clone, Debug)]
pub struct Track<S> {
    service: S,
    cx: WeakContext,
}

impl<S, In, Out> Service<Request<In>> for Track<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static>,
    Out: Body,
{
    type Response = Response<TrackedBody<Out>>;
    type Error = S::Error;
    type Future = TrackFuture<S::Future>;

    fn poll_ready(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(task)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        TrackFuture::new(self.cx.upgrade().as_ref(), request, |request| self.service.call(request))
    }
}
