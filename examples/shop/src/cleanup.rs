//! The scheduled job. The outbox and the idempotency keys delete their own old rows.

use lameduck_postgres::sqlx;
use lameduck_schedule::{Context, Tick};

use crate::Store;

/// Every replica runs the schedule. `SKIP LOCKED` lets them share the work.
const DELETE_SOME: &str = "
    DELETE FROM orders WHERE id IN (
        SELECT id FROM orders WHERE charged_at < now() - interval '90 days'
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    )";

/// Deletes the orders that were charged more than 90 days ago, a few at a time.
pub async fn delete_old_orders(_: Tick, cx: Context<Store>) -> anyhow::Result<()> {
    loop {
        cx.checkpoint()?; // A shutdown ends the run here, and the next process takes it up.
        match sqlx::query(DELETE_SOME).execute(&cx.state().pool).await?.rows_affected() {
            0 => return Ok(()),
            orders => tracing::info!(orders, "deleted old orders"),
        }
    }
}
