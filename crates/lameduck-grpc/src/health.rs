use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt, TryFutureExt,
    future::{BoxFuture, Either},
    stream::{self, BoxStream},
};
use http::{Request, Response};
use lameduck::BoxError;
use lameduck_http::Context;
use pin_project_lite::pin_project;
use tonic::{Code, Status, body::Body};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse,
    health_check_response::ServingStatus,
    health_client::HealthClient,
    health_server::{Health, HealthServer},
};
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};

const HEALTH: &str = "/grpc.health.v1.Health/";
const SERVING: HealthCheckResponse = HealthCheckResponse { status: ServingStatus::Serving as _ };
const NOT_SERVING: HealthCheckResponse =
    HealthCheckResponse { status: ServingStatus::NotServing as _ };

/// Makes `grpc.health.v1.Health` follow the lifecycle. [`Server`](crate::Server) has it built in.
///
/// Every service is `NOT_SERVING` until all gates have started, and again from the signal. In
/// between, the health service among the routes answers; if there is none, the server as a whole
/// is `SERVING`. A `Watch` ends when the notice does.
///
/// ```
/// use lameduck_grpc::{HealthLayer, Hosted, Routes};
/// use tonic::transport::{Server, server::TcpIncoming};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// # let routes = Routes::default();
/// let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
/// let api = Hosted::new(|track, stop| {
///     let server = Server::builder().layer(track).layer(HealthLayer);
///     server.serve_with_incoming_shutdown(routes, incoming, stop)
/// });
/// duck.add("api", api);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct HealthLayer;

impl<S> Layer<S> for HealthLayer {
    type Service = WithHealth<S>;

    fn layer(&self, routes: S) -> WithHealth<S> {
        WithHealth(routes)
    }
}

/// A service in a [`HealthLayer`].
#[derive(Clone, Debug)]
pub struct WithHealth<S>(S);

type Answer = Result<Response<Body>, BoxError>;

impl<S, B> Service<Request<Body>> for WithHealth<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Either<Boxing<S::Future>, BoxFuture<'static, Answer>>;

    fn poll_ready(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(task).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let method = request.uri().path().strip_prefix(HEALTH);
        if !matches!(method, Some("Check" | "Watch")) {
            return Either::Left(Boxing { response: self.0.call(request) });
        }
        let Some(cx) = request.extensions().get::<Context>().cloned() else {
            let misplaced = Status::internal("HealthLayer must come after the layer of Hosted");
            return Either::Right(std::future::ready(Ok(misplaced.into_http())).boxed());
        };
        // What `poll_ready` reserved is given up, since the question goes through a clone.
        self.0 = self.0.clone();
        let routes = self.0.clone();
        let routes = Routes::new(tower::service_fn(move |mut request: Request<Body>| {
            // The caller's. The client that reads this answer decompresses nothing.
            request.headers_mut().remove("grpc-accept-encoding");
            Boxing { response: routes.clone().oneshot(request) }.map_err(Status::from_error)
        }));
        let health = HealthServer::new(Lifecycle { routes: HealthClient::new(routes), cx });
        Either::Right(health.oneshot(request).err_into().boxed())
    }
}

pin_project! {
    /// Gives a response tonic's own body and error types.
    #[derive(Debug)]
    pub struct Boxing<F> {
        #[pin]
        response: F,
    }
}

impl<F, B, E> Future for Boxing<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Answer;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Answer> {
        let response = ready!(self.project().response.poll(task)).map_err(Into::into)?;
        Poll::Ready(Ok(response.map(Body::new)))
    }
}

type Routes = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

/// Puts the caller's question to the user's routes, and so through the user's layers.
struct Lifecycle {
    routes: HealthClient<Routes>,
    cx: Context,
}

type Verdict = Result<HealthCheckResponse, Status>;

impl Lifecycle {
    /// Fails if the caller should get the error now. While the process is not ready, even a service
    /// that has no status is `NOT_SERVING`.
    fn unless_refused(&self, own: Verdict) -> Result<Verdict, Status> {
        match own {
            Err(error) if error.code() != Code::NotFound || self.cx.tracker().is_ready() => {
                Err(error)
            }
            own => Ok(own),
        }
    }
}

/// The answer when the routes have no health service.
fn by_default(refusal: Status, service: &str) -> Verdict {
    match refusal.code() {
        Code::Unimplemented if service.is_empty() => Ok(SERVING),
        Code::Unimplemented => Err(Status::not_found("no such service has a health status")),
        _ => Err(refusal),
    }
}

#[tonic::async_trait]
impl Health for Lifecycle {
    type WatchStream = BoxStream<'static, Verdict>;

    async fn check(
        &self,
        request: tonic::Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<HealthCheckResponse>, Status> {
        let service = request.get_ref().service.clone();
        let own = match self.routes.clone().check(request).await {
            Ok(response) => Ok(response.into_inner()),
            Err(refusal) => by_default(refusal, &service),
        };
        let own = self.unless_refused(own)?;
        Ok(if self.cx.tracker().is_ready() { own? } else { NOT_SERVING }.into())
    }

    async fn watch(
        &self,
        request: tonic::Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let service = request.get_ref().service.clone();
        let own = match self.routes.clone().watch(request).await {
            Ok(response) => response.into_inner().boxed(),
            Err(refusal) => {
                stream::iter([self.unless_refused(by_default(refusal, &service))?]).boxed()
            }
        };

        let tracker = self.cx.tracker().clone();
        let (ready, signal) = (tracker.is_ready(), tracker.stopping());
        let before = (!ready && !tracker.is_shutting_down()).then_some(Ok(NOT_SERVING));
        let during = async move { tracker.started().map(|_| own).await }.flatten_stream();
        // A watcher whose stream ends calls again at once, so it is held through the notice.
        let after = stream::iter([Ok(NOT_SERVING)]);
        let held = stream::pending().take_until(self.cx.stopping().cancelled_owned());
        let during = during.chain(stream::pending()).take_until(signal.cancelled_owned());
        Ok(tonic::Response::new(
            stream::iter(before).chain(during).chain(after).chain(held).boxed(),
        ))
    }
}
