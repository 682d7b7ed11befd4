//! The HTTP API.

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};

use crate::{
    Store,
    orders::{self, NewOrder, Order, PlaceError},
    trace::TraceContext,
};

/// `POST /orders`, with an `Idempotency-Key` header.
pub fn routes(store: Store) -> Router {
    Router::new().route("/orders", post(place)).with_state(store)
}

async fn place(
    State(store): State<Store>,
    headers: HeaderMap,
    Json(new): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), PlaceError> {
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok()).unwrap_or_default();
    let order = orders::place(&store, key, new, TraceContext::of_request(&headers)).await?;
    Ok((StatusCode::CREATED, Json(order)))
}

impl IntoResponse for PlaceError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::KeyReused => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}
