use std::{
    error::Error,
    iter,
    task::{Context, Poll},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::BoxFuture;
use h2::Reason;
use http::{Request, Response};
use lameduck::{BoxError, ShuttingDown};
use lameduck_http::NEVER_RAN;
use tokio::time::{Instant, sleep};
use tonic::{ConnectError, body::Body};
use tower::{Layer, Service, ServiceExt};

use crate::{deadline, replay::Recorder};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
const PUSHBACK: Duration = Duration::from_millis(ShuttingDown::RETRY_PUSHBACK_MILLIS as u64);

/// The settings of a [`Retry`], as a tower layer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RetryLayer {
    retries: usize,
    buffer: usize,
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self { retries: 5, buffer: 8 << 20 }
    }
}

impl RetryLayer {
    /// How often a call may be sent again. The default is 5: once at once, and then with a backoff
    /// that starts at 25 ms and doubles.
    pub fn retries(self, retries: usize) -> Self {
        Self { retries, ..self }
    }

    /// How many bytes of a request are kept until its response begins. A call that has sent more is
    /// not retried. The default is 8 MiB.
    pub fn buffer(self, buffer: usize) -> Self {
        Self { buffer, ..self }
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = Retry<S>;

    fn layer(&self, channel: S) -> Retry<S> {
        Retry { channel, settings: *self }
    }
}

/// A tonic channel that sends a call again if, and only if, it never ran. That is safe for any
/// method, unary or streaming.
///
/// A call never ran if it could not connect, never left the client, was beyond the last stream of a
/// GOAWAY, got `REFUSED_STREAM`, or was refused with [`NEVER_RAN`]. A plain `UNAVAILABLE` or a
/// broken connection proves nothing, and is returned. The call's deadline covers all its attempts.
///
/// ```
/// use lameduck_grpc::Retry;
/// use tonic::transport::Channel;
/// # use tonic_health::pb::health_client::HealthClient as OrdersClient;
///
/// # #[tokio::main] async fn main() {
/// let channel = Channel::from_static("http://127.0.0.1:50051").connect_lazy();
/// let client = OrdersClient::new(Retry::new(channel));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Retry<S> {
    channel: S,
    settings: RetryLayer,
}

impl<S> Retry<S> {
    /// Wraps `channel`, with the defaults of [`RetryLayer`].
    pub fn new(channel: S) -> Self {
        RetryLayer::default().layer(channel)
    }
}

impl<S, B> Service<Request<Body>> for Retry<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Send,
{
    type Response = Response<B>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<B>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.channel.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let (began, allowed) = (Instant::now(), deadline::timeout_in(&head.headers));
        let recorder = Recorder::new(body, self.settings.buffer);
        let body = recorder.rewind().unwrap_or_default();
        let first = self.channel.call(Request::from_parts(head.clone(), body));
        let (channel, retries) = (self.channel.clone(), self.settings.retries);

        Box::pin(async move {
            let mut outcome = first.await.map_err(Into::into);
            let backoff = ExponentialBuilder::new()
                .with_min_delay(FIRST_BACKOFF)
                .with_max_delay(LONGEST_BACKOFF)
                .with_jitter()
                .without_max_times();
            for backoff in iter::once(Duration::ZERO).chain(backoff.build()).take(retries) {
                let wait = match &outcome {
                    Ok(response) if response.headers().contains_key(NEVER_RAN) => {
                        backoff.max(PUSHBACK)
                    }
                    Err(error) if never_ran(&**error) => backoff,
                    _ => break,
                };
                if let Some(allowed) = allowed {
                    let Some(left) = allowed.checked_sub(began.elapsed() + wait) else { break };
                    deadline::set_timeout(&mut head.headers, left);
                }
                let Some(body) = recorder.rewind() else { break };
                if !wait.is_zero() {
                    sleep(wait).await;
                }
                let again = channel.clone().oneshot(Request::from_parts(head.clone(), body));
                outcome = again.await.map_err(Into::into);
            }
            outcome
        })
    }
}

fn never_ran(error: &(dyn Error + 'static)) -> bool {
    iter::successors(Some(error), |&error| error.source()).any(|cause| {
        // h2 gives a GOAWAY as the error only of the streams that it left out.
        let turned_down = cause.downcast_ref::<h2::Error>().is_some_and(|error| {
            let graceful = error.is_go_away() && error.reason() == Some(Reason::NO_ERROR);
            error.is_remote() && (graceful || error.reason() == Some(Reason::REFUSED_STREAM))
        });
        let unsent = cause.downcast_ref().is_some_and(hyper::Error::is_canceled);
        turned_down || unsent || cause.is::<ConnectError>()
    })
}
