//! What [`ShuttingDown`] looks like to a caller.

use crate::ShuttingDown;

impl ShuttingDown {
    /// The `Retry-After` of an HTTP 503.
    pub const RETRY_AFTER_SECONDS: u32 = 1;
    /// The `grpc-retry-pushback-ms` of a gRPC `UNAVAILABLE`: time for the caller to act on the
    /// GOAWAY, so that its retry goes to a peer.
    pub const RETRY_PUSHBACK_MILLIS: u32 = 100;
}

/// 503, with `Retry-After` and `Connection: close`.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for ShuttingDown {
    fn into_response(self) -> axum_core::response::Response {
        use http::{HeaderValue, StatusCode, header};

        let headers = [
            (header::RETRY_AFTER, Self::RETRY_AFTER_SECONDS.into()),
            (header::CONNECTION, HeaderValue::from_static("close")),
        ];
        (StatusCode::SERVICE_UNAVAILABLE, headers).into_response()
    }
}

/// `UNAVAILABLE`, with retry pushback.
#[cfg(feature = "tonic")]
impl From<ShuttingDown> for tonic::Status {
    fn from(error: ShuttingDown) -> Self {
        let mut status = Self::unavailable(error.to_string());
        let pushback = ShuttingDown::RETRY_PUSHBACK_MILLIS.into();
        status.metadata_mut().insert("grpc-retry-pushback-ms", pushback);
        status.set_source(std::sync::Arc::new(error));
        status
    }
}
