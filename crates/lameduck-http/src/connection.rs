//! One HTTP connection: serve, go away, and hang up.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, Request, Response};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use lameduck::BoxError;
use lameduck_tcp::{
    Connection, Context,
    internal::{DEFAULT_CUTOFF, alarm},
};
use tokio::time::{Instant, sleep, timeout};
use tower::{Service, ServiceExt};

use crate::{
    TrackFuture,
    body::Chunk,
    refusal,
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
    let traffic = Arc::<Traffic>::default();
    let mut extensions = Extensions::new();
    options.on_connect.iter().for_each(|add| add(&connection, &mut extensions));

    let service = service_fn({
        let (cx, traffic) = (cx.clone(), Arc::clone(&traffic));
        move |mut request: Request<Incoming>| {
            traffic.note_answer();
            if !extensions.is_empty() {
                let own = std::mem::replace(request.extensions_mut(), extensions.clone());
                request.extensions_mut().extend(own);
            }
            let admitting = (!traffic.is_leaving()).then_some(&cx);
            let call = |request| service.clone().oneshot(request);
            TrackFuture::<_, Chunk>::new(admitting, request, call)
        }
    });
    let wire = TokioIo::new(Wire { connection, traffic: Arc::clone(&traffic) });
    let mut http = pin!(options.protocols.serve_connection_with_upgrades(wire, service));

    let stopping = cx.stopping();
    let reason = alarm(async {
        let timed_out = timed_out(&cx, &traffic, &options);
        stopping.run_until_cancelled(timed_out).await.unwrap_or(Reason::Paused)
    });
    let reason = tokio::select! {
        biased;
        ended = &mut http => return ended,
        reason = reason => reason,
    };

    // A request may be on its way. HTTP/2 is sent GOAWAY. HTTP/1 has no such thing, and closing an
    // idle connection would race that request, so it is served, with `Connection: close`.
    let cutoff = async {
        match reason {
            Reason::Paused => cx.cutoff().await,
            Reason::Idle if traffic.is_http2() => sleep(DEFAULT_CUTOFF).await,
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
            if told || !traffic.is_http2() {
                break;
            }
            told = true;
            http.as_mut().graceful_shutdown();
        }
        past_cutoff |= cutoff.as_mut().poll(task).is_ready();
        ready!(cx.poll_idle(task));
        if past_cutoff && !traffic.is_write_blocked() { Poll::Ready(None) } else { Poll::Pending }
    });
    if let Some(ended) = ended.await {
        return ended;
    }

    traffic.say_farewell(match reason {
        Reason::SlowHead => refusal::head_too_slow,
        Reason::Paused | Reason::Idle => refusal::head_too_late,
    });
    timeout(cx.affordable(FAREWELL), http).await?
}

/// Looks at the connection now and then, so that a request costs neither a timer nor a timestamp.
async fn timed_out(cx: &Context, traffic: &Traffic, options: &Options) -> Reason {
    let Options { header_read_timeout, idle_timeout, .. } = *options;
    let longest_nap = header_read_timeout.min(idle_timeout / 4);
    let (mut nap, mut last_seen, mut idle_since) = (longest_nap, Some(0), Instant::now());
    loop {
        sleep(nap).await;
        nap = longest_nap;
        let seen = cx.idle_after().filter(|_| !traffic.is_write_blocked());
        if std::mem::replace(&mut last_seen, seen) != seen {
            idle_since = Instant::now();
        }
        let (allowed, since, reason) = match traffic.head_began() {
            _ if seen.is_none() => continue,
            Some(began) => (header_read_timeout, began, Reason::SlowHead),
            None if traffic.is_silent() => {
                (header_read_timeout.min(idle_timeout), idle_since, Reason::Idle)
            }
            None => (idle_timeout, idle_since, Reason::Idle),
        };
        match allowed.saturating_sub(since.elapsed()) {
            Duration::ZERO => return reason,
            left => nap = nap.min(left),
        }
    }
}
