//! The consumer that charges for each order.

use lameduck_postgres::sqlx;
use lameduck_rabbitmq::{Context, Message, Verdict};
use tracing::Span;

use crate::{Store, orders::Order, trace::TraceContext};

/// Running this twice would charge twice.
const CHARGE: &str = "
    WITH marked AS (UPDATE orders SET charged_at = now() WHERE id = $1)
    INSERT INTO accounts AS account (customer, charged_cents) VALUES ($2, $3)
    ON CONFLICT (customer) DO UPDATE SET charged_cents = account.charged_cents + $3";

/// A message's span, in the trace of the request that placed the order.
pub fn span(message: &Message) -> Span {
    let trace = TraceContext::from_headers(|name| message.header(name));
    tracing::info_span!("charge", trace_id = trace.id(), message_id = message.message_id())
}

/// Charges the customer's account once. A clean stop repeats no message, but a crash can.
///
/// After an error the message is kept and tried again, so an outage of the database drops nothing.
pub async fn charge(message: Message, cx: Context<Store>) -> anyhow::Result<Verdict> {
    let Ok(Order { id, customer, cents }) = serde_json::from_slice(message.body()) else {
        tracing::error!("this is not an order, and no retry will make it one");
        return Ok(Verdict::DeadLetter);
    };
    let key = id.to_string();
    let charged = cx.state().keys.once("charge", &key, async |tx| {
        sqlx::query(CHARGE).bind(id).bind(customer).bind(cents).execute(tx).await?;
        anyhow::Ok(())
    });
    charged.await?;
    tracing::info!(order = id, "charged");
    Ok(Verdict::Ack)
}
