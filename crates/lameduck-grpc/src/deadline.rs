//! The `grpc-timeout` header, whose handling tonic keeps inside its own server.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use lameduck::{BoxError, ShuttingDown};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tonic::{Status, body::Body};
use tower::Service;

const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const MOST_DIGITS: usize = 8;

/// `None` if there is none, or it is malformed.
pub(crate) fn timeout_in(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(GRPC_TIMEOUT)?.as_bytes().split_last()?;
    let count: u32 =
        str::from_utf8(digits).ok().filter(|d| d.len() <= MOST_DIGITS)?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

pub(crate) fn set_timeout(headers: &mut HeaderMap, timeout: Duration) {
    let mut scratch = tonic::Request::new(());
    scratch.set_timeout(timeout);
    let value: Option<HeaderValue> = scratch.into_parts().0.into_headers().remove(GRPC_TIMEOUT);
    headers.extend(value.map(|value| (GRPC_TIMEOUT, value)));
}

/// Ends a call whose response has not begun by its deadline, and turns errors into statuses.
#[derive(Clone)]
pub(crate) struct Deadlines<S>(pub(crate) S);

impl<S> Service<Request<hyper::body::Incoming>> for Deadlines<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = BoxError>,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Deadline<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<hyper::body::Incoming>) -> Self::Future {
        let timer = timeout_in(request.headers()).map(sleep).map(Box::pin);
        Deadline { response: self.0.call(request.map(Body::new)), timer }
    }
}

pin_project! {
    pub(crate) struct Deadline<F> {
        #[pin]
        response: F,
        timer: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future<Output = Result<Response<Body>, BoxError>>> Future for Deadline<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let status = match (this.response.poll(cx), this.timer) {
            (Poll::Ready(Err(error)), _) if !ShuttingDown::is_in(&*error) => {
                Status::try_from_error(error)?
            }
            (Poll::Pending, Some(timer)) => {
                ready!(timer.as_mut().poll(cx));
                Status::deadline_exceeded("the call's deadline passed")
            }
            (response, _) => return response,
        };
        Poll::Ready(Ok(status.into_http()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &'static str) -> Option<Duration> {
        let mut headers = HeaderMap::new();
        headers.insert(GRPC_TIMEOUT, HeaderValue::from_static(text));
        timeout_in(&headers)
    }

    #[test]
    fn reads_every_unit_and_ignores_nonsense() {
        let nanos =
            ["2H", "2M", "2S", "2m", "2u", "2n"].map(|text| parse(text).unwrap().as_nanos());
        assert_eq!(nanos, [7_200_000_000_000, 120_000_000_000, 2_000_000_000, 2_000_000, 2_000, 2]);
        assert_eq!(parse("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for nonsense in ["", "S", "5", "5s", "-5S", "123456789S"] {
            assert_eq!(parse(nonsense), None, "{nonsense}");
        }
    }
}
