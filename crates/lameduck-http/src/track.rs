//! One request, from the door to its response: admit or refuse, count, and ask to close.

use std::{
    any::Any,
    error::Error,
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{self, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header::CONNECTION};
use http_body::Body;
use lameduck::{BoxError, ShuttingDown};
use pin_project_lite::pin_project;

use crate::{Context, NEVER_RAN, TrackedBody, refusal::Dialect, upgrade};

pin_project! {
    /// The response to a tracked request.
    #[derive(Debug)]
    pub struct TrackFuture<F, Data = Bytes> {
        // Neither is there for a refused request.
        #[pin]
        response: Option<F>,
        request: Option<Context>,
        dialect: Dialect,
        is_http1: bool,
        is_connect: bool,
        data: PhantomData<fn() -> Data>,
    }
}

/// A method and a path. The query is left out, since it may hold credentials.
struct Name<'a>(&'a str, &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 200;
        [self.0, " ", self.1].into_iter().try_for_each(|part| match part.len() {
            ..=LONGEST => f.write_str(part),
            _ => write!(f, "{part:.LONGEST$}..."),
        })
    }
}

impl<F, Data> TrackFuture<F, Data> {
    /// Passes the request to `call`, unless its connection is gone or past the cutoff.
    pub(crate) fn new<B>(
        connection: Option<&lameduck_tcp::Context>,
        mut request: Request<B>,
        call: impl FnOnce(Request<B>) -> F,
    ) -> Self {
        let mut this = Self {
            response: None,
            request: None,
            dialect: Dialect::of(&request),
            is_http1: request.version() < Version::HTTP_2,
            is_connect: request.method() == Method::CONNECT,
            data: PhantomData,
        };
        match connection {
            Some(connection) if connection.is_past_cutoff() => connection.count_returned(1),
            Some(connection) => {
                let name = Name(request.method().as_str(), request.uri().path());
                let cx = Context(Arc::new(connection.begin(name)));
                request.extensions_mut().insert(cx.clone());
                (this.request, this.response) = (Some(cx), Some(call(request)));
            }
            None => {}
        }
        this
    }
}

impl<F, B, E, Data> Future for TrackFuture<F, Data>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
    E: 'static,
{
    type Output = Result<Response<TrackedBody<B, Data>>, E>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = match this.response.as_pin_mut() {
            Some(response) => Some(ready!(response.poll(task))),
            None => None,
        };
        let empty = |response: Response<()>| response.map(|()| TrackedBody::default());
        let (mut response, closing) = match result.zip(this.request.take()) {
            Some((Ok(mut response), cx)) => {
                // A handler may relay another server's refusal, but has itself run.
                response.headers_mut().remove(NEVER_RAN);
                let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS
                    || (*this.is_connect && response.status().is_success());
                if upgrades {
                    upgrade::keep_counting(cx.clone());
                }
                let closing = !upgrades && cx.tracker().is_shutting_down();
                (response.map(|body| TrackedBody::new(body, cx)), closing)
            }
            Some((Err(error), cx)) if is_shutting_down(&error) => {
                cx.connection().count_returned(1);
                (empty(this.dialect.stopped_part_way()), true)
            }
            Some((Err(error), _)) => return Poll::Ready(Err(error)),
            None => (empty(this.dialect.never_ran()), true),
        };
        if closing && *this.is_http1 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        } else if closing {
            response.headers_mut().remove(CONNECTION);
        }
        Poll::Ready(Ok(response))
    }
}

/// The error keeps its type, as axum requires of a layer, so only a boxed one can be searched.
fn is_shutting_down(error: &dyn Any) -> bool {
    let boxed = error.downcast_ref::<BoxError>().map(|error| &**error as &dyn Error);
    error.is::<ShuttingDown>() || boxed.is_some_and(ShuttingDown::is_in)
}
