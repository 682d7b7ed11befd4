//! Publishing the rows of one claim, and marking what became of them.

use std::{error::Error, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use lameduck::{BoxError, ShuttingDown, catch_panic, lock};
use sqlx::PgTransaction;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{DATABASE_TIMEOUT, rounds::Rounds};
use crate::{Record, connection::answered};

/// A batch starts no row after this long, so that a busy key on a slow broker makes neither a long
/// transaction nor a long drain.
pub(super) const OPEN_FOR: Duration = Duration::from_secs(1);
const LONGEST_REASON: usize = 1_000;

const MARK_PUBLISHED: &str =
    "UPDATE {table} SET published_at = statement_timestamp() WHERE id = ANY($1)";

const MARK_REFUSED: &str = "
    UPDATE {table} AS waiting
    SET failures = failures + 1, last_error = reason,
        retry_at = statement_timestamp() + make_interval(secs => wait)
    FROM unnest($1::bigint[], $2::text[], $3::float8[]) AS refused (id, reason, wait)
    WHERE waiting.id = refused.id AND waiting.id = ANY($1)";

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) confirmed: Vec<i64>,
    pub(super) refused: Vec<(Record, BoxError)>,
    /// How many rows the publisher left to a peer, by returning `ShuttingDown`.
    pub(super) declined: usize,
}

impl Rounds {
    pub(super) async fn publish(
        &mut self,
        tx: PgTransaction<'_>,
        keys: &[Vec<Record>],
    ) -> sqlx::Result<Outcome> {
        let rows: Vec<_> = keys.iter().flatten().map(Record::id).collect();
        self.hold.count_as(rows.len() as u32);
        lock(&self.shared.tally).open(rows);

        let outcome = self.hand_to_publisher(keys).await;
        let marked = answered(DATABASE_TIMEOUT, self.mark(tx, &outcome)).await;

        lock(&self.shared.tally).close(if marked.is_ok() { outcome.confirmed.len() } else { 0 });
        self.hold.count_as(0);
        marked.map(|()| outcome)
    }

    async fn hand_to_publisher(&self, keys: &[Vec<Record>]) -> Outcome {
        let (mut outcome, closes) = (Outcome::default(), Instant::now() + OPEN_FOR);
        let mut running = FuturesUnordered::new();
        for rows in keys.iter().filter(|rows| !rows.is_empty()) {
            running.push(self.publish_row(rows, 0));
        }
        // Past the deadline, what was confirmed is still worth marking.
        let abandoned = &self.shared.closing;
        while let Some(Some((rows, at, result))) =
            abandoned.run_until_cancelled(running.next()).await
        {
            match result {
                Ok(()) => {
                    outcome.confirmed.push(rows[at].id());
                    let has_time = Instant::now() < closes && !self.expiring.is_cancelled();
                    if at + 1 < rows.len() && has_time {
                        running.push(self.publish_row(rows, at + 1));
                    }
                }
                Err(error)
                    if ShuttingDown::is_in(&*error) && self.cx.tracker().is_shutting_down() =>
                {
                    outcome.declined += 1
                }
                Err(error) => outcome.refused.push((rows[at].clone(), error)),
            }
        }
        outcome
    }

    async fn publish_row<'a>(
        &self,
        rows: &'a [Record],
        at: usize,
    ) -> (&'a [Record], usize, Result<(), BoxError>) {
        let (record, limit) = (rows[at].clone(), self.relay.timeout);
        let (gate, row, attempt) = (self.cx.name(), record.id(), record.attempt());
        let span = tracing::info_span!("publish", gate, row, attempt);
        let publishing = catch_panic(async { (self.publisher)(record).await }).instrument(span);
        let result = timeout(limit, publishing).await;
        (rows, at, result.unwrap_or_else(|_| Err(format!("timed out after {limit:?}").into())))
    }

    async fn mark(&self, mut tx: PgTransaction<'_>, outcome: &Outcome) -> sqlx::Result<()> {
        let (Outcome { confirmed, refused, .. }, table) = (outcome, &self.relay.table);
        if !confirmed.is_empty() {
            sqlx::query(table.sql(MARK_PUBLISHED)).bind(confirmed).execute(&mut *tx).await?;
        }
        if let Some((first, error)) = refused.first() {
            tracing::warn!(
                gate = self.cx.name(),
                rows = refused.len(),
                first = first.id(),
                attempt = first.attempt(),
                error = &**error as &dyn Error,
                "the publisher refused rows"
            );
            let (mut ids, mut reasons, mut waits) = (Vec::new(), Vec::new(), Vec::new());
            for (record, error) in refused {
                ids.push(record.id());
                reasons.push(storable(&error.to_string()));
                waits.push(self.relay.backoff.after(record.attempt()).as_secs_f64());
            }
            let mark = sqlx::query(table.sql(MARK_REFUSED)).bind(ids).bind(reasons).bind(waits);
            mark.execute(&mut *tx).await?;
        }
        tx.commit().await
    }
}

/// A NUL would fail the statement, and with it the marks of the confirmed rows.
fn storable(reason: &str) -> String {
    reason.chars().filter(|&character| character != '\0').take(LONGEST_REASON).collect()
}
