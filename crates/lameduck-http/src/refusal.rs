//! How a caller is told to go elsewhere.

use axum_core::response::IntoResponse;
use http::{HeaderName, HeaderValue, Request, Response, header::CONTENT_TYPE};
use lameduck::ShuttingDown;

/// The header, `lameduck-never-ran: true`, on a refusal at the door. No handler saw that request,
/// so it is safe to send again whatever it does.
///
/// A 503 or `UNAVAILABLE` without it comes from a handler, which may have stopped part-way.
pub const NEVER_RAN: HeaderName = HeaderName::from_static("lameduck-never-ran");

/// What a caller speaks. One router can serve both.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Dialect {
    Http,
    Grpc,
    GrpcWeb,
}

impl Dialect {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        match content_type.and_then(|name| name.strip_prefix(b"application/grpc")) {
            None => Self::Http,
            Some(rest) if rest.starts_with(b"-web") => Self::GrpcWeb,
            Some(_) => Self::Grpc,
        }
    }

    pub(crate) fn stopped_part_way(self) -> Response<()> {
        let content_type = match self {
            Self::Http => return ShuttingDown.into_response().map(drop),
            Self::Grpc => "application/grpc",
            Self::GrpcWeb => "application/grpc-web",
        };
        let mut response = Response::new(());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert("grpc-status", HeaderValue::from_static("14"));
        headers.insert("grpc-message", HeaderValue::from_static("shutting%20down"));
        headers.insert("grpc-retry-pushback-ms", ShuttingDown::RETRY_PUSHBACK_MILLIS.into());
        response
    }

    pub(crate) fn never_ran(self) -> Response<()> {
        let mut response = self.stopped_part_way();
        response.headers_mut().insert(NEVER_RAN, HeaderValue::from_static("true"));
        response
    }
}

/// The HTTP/1 answer to a request whose head was still arriving at the cutoff.
pub(crate) fn head_too_late() -> String {
    let retry_after = ShuttingDown::RETRY_AFTER_SECONDS;
    format!(
        "HTTP/1.1 503 Service Unavailable\r\nretry-after: {retry_after}\r\n{NEVER_RAN}: true\r\n\
         connection: close\r\ncontent-length: 0\r\n\r\n"
    )
}

/// The HTTP/1 answer to a request whose head outlasted the header-read timeout.
pub(crate) fn head_too_slow() -> String {
    "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".to_owned()
}
