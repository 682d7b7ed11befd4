use serde_json::json;
use sqlx::{PgConnection, PgPool};

use crate::{Error, Event, Relay, migrations::OUTBOX, table::Table};

/// The channel that wakes relays. The payload is the table's name, without its schema.
pub(crate) const CHANNEL: &str = "lameduck_outbox";

const ENQUEUE: &str = "
    WITH written AS (
        INSERT INTO {table} (topic, key, payload, headers)
        SELECT topic, key, payload, headers::jsonb
        FROM unnest($1::text[], $2::text[], $3::bytea[], $4::text[])
            WITH ORDINALITY AS event (topic, key, payload, headers, place)
        ORDER BY place
    )
    SELECT pg_notify($5, $6)";

/// A table of events that are waiting to be published. It is only a name: clone it freely.
///
/// ```no_run
/// use lameduck_postgres::{Event, Outbox, sqlx};
///
/// async fn ship(pool: &sqlx::PgPool, outbox: &Outbox, order: i64) -> anyhow::Result<()> {
///     let mut tx = pool.begin().await?;
///     let update = sqlx::query("UPDATE orders SET shipped = true WHERE id = $1");
///     update.bind(order).execute(&mut *tx).await?;
///     outbox.enqueue(&mut tx, Event::new("orders", order.to_string(), "shipped")).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Outbox {
    table: Table,
}

impl Outbox {
    /// The outbox in `table` or `schema.table`. Each part is quoted, so its letter case is kept.
    pub fn new(table: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { table: Table::parse(table.as_ref())? })
    }

    /// Creates the table, or brings it up to date. Any number of processes may call this at once,
    /// and it needs no privilege when there is nothing to do.
    pub async fn migrate(&self, pool: &PgPool) -> Result<(), Error> {
        OUTBOX.migrate(&self.table, pool).await
    }

    /// What [`migrate`](Self::migrate) runs, one script for each format, for a migration tool of
    /// your own.
    pub fn migrations(&self) -> Vec<String> {
        OUTBOX.statements(&self.table)
    }

    /// Writes an event in your transaction. The relays are woken when it commits.
    ///
    /// If transactions can race on one key, lock what the key stands for first, as an `UPDATE` of
    /// its row does. Their events are then published in the order of the commits.
    pub async fn enqueue(&self, tx: &mut PgConnection, event: Event) -> Result<(), Error> {
        self.enqueue_all(tx, &[event]).await
    }

    /// Writes many events, in order, in one round trip.
    pub async fn enqueue_all(&self, tx: &mut PgConnection, events: &[Event]) -> Result<(), Error> {
        events.iter().try_for_each(Event::check)?;
        sqlx::query(self.table.sql(ENQUEUE))
            .bind(Vec::from_iter(events.iter().map(|event| &*event.topic)))
            .bind(Vec::from_iter(events.iter().map(|event| &*event.key)))
            .bind(Vec::from_iter(events.iter().map(|event| &*event.payload)))
            .bind(Vec::from_iter(events.iter().map(|event| json!(event.headers).to_string())))
            .bind(CHANNEL)
            .bind(&*self.table.bare)
            .execute(tx)
            .await?;
        Ok(())
    }

    /// A relay for this outbox. It borrows a connection from `pool` for each batch, and opens one
    /// of its own to listen on.
    pub fn relay(&self, pool: PgPool) -> Relay {
        Relay::new(self.table.clone(), pool)
    }
}
