//! Placing an order, whichever API it came through.

use lameduck_postgres::{
    Event,
    sqlx::{self, PgConnection},
};
use serde::{Deserialize, Serialize};
use tracing::Instrument;

use crate::{
    Store,
    publisher::{CHARGES, ORDERS},
    trace::TraceContext,
};

/// What a caller asks for.
#[derive(Debug, Serialize, Deserialize)]
pub struct NewOrder {
    /// Whose account is charged.
    pub customer: String,
    /// The price.
    pub cents: i64,
}

/// An order that was placed. As JSON, it is the HTTP reply and the body of both messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    /// Its number.
    pub id: i64,
    /// Whose account is charged.
    pub customer: String,
    /// The price.
    pub cents: i64,
}

/// Why an order was not placed. Its `Display` is safe to show to the caller.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PlaceError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the idempotency key was first used for another order")]
    KeyReused,
    #[error("the shop is unavailable: try again with the same idempotency key")]
    Unavailable(#[source] anyhow::Error),
}

/// Places an order once for each `key`, so that a caller that got no reply can safely ask again.
pub(crate) async fn place(
    store: &Store,
    key: &str,
    new: NewOrder,
    trace: TraceContext,
) -> Result<Order, PlaceError> {
    check(key, &new)?;
    let span = tracing::info_span!("place", trace_id = trace.id());
    let request = format!("{} {}", new.cents, new.customer);
    let write = async |tx: &mut PgConnection| write(tx, store, new, &trace).await;
    let placed = store.keys.once_for("place", key, request.as_bytes(), write);
    placed.instrument(span.clone()).await.map_err(|error| match error.downcast_ref() {
        Some(lameduck_postgres::Error::KeyReused) => PlaceError::KeyReused,
        _ => {
            tracing::error!(parent: &span, "could not place an order: {error:#}");
            PlaceError::Unavailable(error)
        }
    })
}

fn check(key: &str, new: &NewOrder) -> Result<(), PlaceError> {
    let is_name = |text: &str| (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    let problem = if !is_name(key) {
        "the idempotency key must be 1 to 200 bytes of text"
    } else if !is_name(&new.customer) {
        "customer must be 1 to 200 bytes of text"
    } else if !(1..=100_000_000).contains(&new.cents) {
        "cents must be from 1 to 100000000"
    } else {
        return Ok(());
    };
    Err(PlaceError::Invalid(problem))
}

/// The order and its two messages commit together, or not at all.
async fn write(
    tx: &mut PgConnection,
    store: &Store,
    NewOrder { customer, cents }: NewOrder,
    trace: &TraceContext,
) -> anyhow::Result<Order> {
    const INSERT: &str = "INSERT INTO orders (customer, cents) VALUES ($1, $2) RETURNING id";
    let id = sqlx::query_scalar(INSERT).bind(&customer).bind(cents).fetch_one(&mut *tx).await?;
    let order = Order { id, customer, cents };

    let json = serde_json::to_string(&order)?;
    let event = |topic, key| trace.attach(Event::new(topic, key, json.as_str()));
    // Rows with one key wait for each other, and a charge need not wait for Kafka.
    let events = [event(ORDERS, id.to_string()), event(CHARGES, format!("charge-{id}"))];
    store.outbox.enqueue_all(tx, &events).await?;
    Ok(order)
}
