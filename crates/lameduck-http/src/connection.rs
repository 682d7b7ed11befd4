//! One HTTP connection: serve, go away, and hang up.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::{Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, Request, Response};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use lameduck::{BoxError, lock};
use lameduck_tcp::{Connection, Context, internal::DEFAULT_CUTOFF};
use tokio::time::{Instant, sleep, timeout};
use tower::{Service, ServiceExt};

use crate::{
    TrackFuture, refusal,
    server::Options,
    wire::{Traffic, Wire},
};

/// The time for hyper to write its last frames to a socket that has room for them.
const FAREWELL: Duration = Duration::from_millis(100);

enum Reason {
    Paused,
    Idle,
    SlowHead,
}

/// Boxed here, where the error type is still generic: with `BoxError` in its place, the compiler
/// cannot prove that the future is `Send`.
pub(crate) fn serve<S, B>(
    connection: Connection,
    service: S,
    options: Arc<Options>,
) -> BoxFuture<'static, Result<(), BoxError>>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    Box::pin(run(connection, service, options))
}

async fn run<S, B>(
    connection: Connection,
    service: S,
    options: Arc<Options>,
) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    let cx = connection.context().clone();
    let traffic = Arc::<Mutex<Traffic>>::default();
    let mut extensions = Extensions::new();
    options.on_connect.iter().for_each(|add| add(&connection, &mut extensions));

    let service = service_fn({
        let (cx, traffic) = (cx.clone(), Arc::clone(&traffic));
        move |request| {
            let admitting = (!lock(&traffic).is_leaving()).then_some(&cx);
            TrackFuture::new(admitting, request, |mut request| {
                if !extensions.is_empty() {
                    request.extensions_mut().extend(extensions.clone());
                }
                #[cfg(feature = "axum")]
                if let Some(peer) = cx.peer_addr() {
                    request.extensions_mut().insert(axum::extract::ConnectInfo(peer));
                }
                service.clone().oneshot(request)
            })
        }
    });
    let wire = TokioIo::new(Wire { connection, traffic: Arc::clone(&traffic) });
    let mut http = pin!(options.protocols.serve_connection_with_upgrades(wire, service));

    let stopping = cx.stopping();
    let reason = tokio::select! {
        biased;
        ended = &mut http => return ended,
        () = stopping.cancelled() => Reason::Paused,
        reason = timed_out(&cx, &traffic, &options) => reason,
    };

    // A request may be on its way. HTTP/2 is sent GOAWAY. HTTP/1 has no such thing, and closing an
    // idle connection would race that request, so it is served, with `Connection: close`.
    let cutoff = async {
        match reason {
            Reason::Paused => cx.cutoff().await,
            Reason::Idle if lock(&traffic).is_http2() => sleep(DEFAULT_CUTOFF).await,
            Reason::Idle | Reason::SlowHead => {}
        }
    };
    let mut cutoff = pin!(cutoff.fuse());
    let (mut told, mut past_cutoff) = (false, false);
    let ended = poll_fn(|task| {
        loop {
            if let Poll::Ready(ended) = http.as_mut().poll(task) {
                return Poll::Ready(Some(ended));
            }
            if told || !lock(&traffic).is_http2() {
                break;
            }
            told = true;
            http.as_mut().graceful_shutdown();
        }
        past_cutoff |= cutoff.as_mut().poll(task).is_ready();
        ready!(cx.poll_idle(task));
        if past_cutoff && !lock(&traffic).write_blocked { Poll::Ready(None) } else { Poll::Pending }
    });
    if let Some(ended) = ended.await {
        return ended;
    }

    lock(&traffic).say_farewell(match reason {
        Reason::SlowHead => refusal::head_too_slow,
        Reason::Paused | Reason::Idle => refusal::head_too_late,
    });
    timeout(FAREWELL, http).await?
}

/// Wakes only when a limit could have been reached, so that a request costs no timer.
async fn timed_out(cx: &Context, traffic: &Mutex<Traffic>, options: &Options) -> Reason {
    let Options { header_read_timeout, idle_timeout, .. } = *options;
    let longest_nap = header_read_timeout.min(idle_timeout);
    let mut nap = longest_nap;
    loop {
        sleep(nap).await;
        nap = longest_nap;
        let traffic = lock(traffic);
        let Some(idle_since) = cx.idle_since().filter(|_| !traffic.write_blocked) else { continue };
        let left = |allowed: Duration, since: Instant| allowed.saturating_sub(since.elapsed());
        let (left, reason) = match traffic.head_began() {
            Some(began) => (left(header_read_timeout, began.max(idle_since)), Reason::SlowHead),
            None if traffic.is_silent() => (left(longest_nap, idle_since), Reason::Idle),
            None => (left(idle_timeout, idle_since), Reason::Idle),
        };
        if left.is_zero() {
            return reason;
        }
        nap = nap.min(left);
    }
}
