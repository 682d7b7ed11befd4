//! What runs beside the loop, and can be dropped at any moment.

use std::{convert::Infallible, time::Duration};

use lameduck_consumer::plumbing::Backoff;
use sqlx::{
    Acquire, Connection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{DATABASE_TIMEOUT, Relay};
use crate::{
    connection::{Lease, answered},
    outbox::CHANNEL,
};

/// A listener only reads, so nothing but a ping tells it that the server is gone.
const PING_AFTER: Duration = Duration::from_secs(30);
const PRUNE_ROWS: u64 = 5_000;
const SHORTEST_PRUNE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// As good as for ever, and a time that PostgreSQL can still subtract.
const LONGEST_RETENTION: Duration = Duration::from_secs(1_000 * 365 * 24 * 60 * 60);

const PRUNE: &str = "
    DELETE FROM {table} WHERE id = ANY(ARRAY(
        SELECT id FROM {table} WHERE published_at < now() - make_interval(secs => $1)
        ORDER BY published_at LIMIT $2 FOR UPDATE SKIP LOCKED
    ))";

impl Relay {
    pub(super) async fn keep_listening(&self, gate: &str, wake: &Notify) -> Infallible {
        let mut failures = 0;
        loop {
            if let Err(error) = self.listen(wake, &mut failures).await {
                tracing::warn!(gate, %error, "cannot listen for new rows, and polls meanwhile");
            }
            failures += 1;
            sleep(Backoff::REDIAL.after(failures)).await;
        }
    }

    /// Returns when the connection is lost.
    async fn listen(&self, wake: &Notify, failures: &mut u32) -> sqlx::Result<()> {
        // Not from the user's pool, which would be one short for good.
        let options = (*self.pool.connect_options()).clone();
        let own = PgPoolOptions::new().max_connections(1).connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        answered(DATABASE_TIMEOUT, listener.listen(CHANNEL)).await?;
        // For what was committed while nobody listened.
        wake.notify_one();
        loop {
            match timeout(PING_AFTER, listener.try_recv()).await {
                Ok(received) => match received? {
                    Some(news) if news.payload() == &*self.table.bare => wake.notify_one(),
                    Some(_) => {}
                    None => return Ok(()),
                },
                Err(_) => answered(DATABASE_TIMEOUT, listener.acquire().await?.ping()).await?,
            }
            *failures = 0;
        }
    }

    pub(super) async fn keep_pruning(&self, gate: &str) -> Infallible {
        loop {
            match answered(DATABASE_TIMEOUT, self.prune()).await {
                Ok(PRUNE_ROWS) => continue,
                Ok(_) => {}
                Err(error) => tracing::warn!(gate, %error, "could not delete old rows"),
            }
            sleep(self.retention.clamp(SHORTEST_PRUNE_INTERVAL, LONGEST_PRUNE_INTERVAL)).await;
        }
    }

    async fn prune(&self) -> sqlx::Result<u64> {
        let mut lease = Lease::acquire(&self.pool).await?;
        let (mut tx, age) = (self.begin(&mut lease).await?, self.retention.min(LONGEST_RETENTION));
        let prune = sqlx::query(self.table.sql(PRUNE)).bind(age.as_secs_f64());
        let deleted = prune.bind(PRUNE_ROWS as i64).execute(&mut *tx).await?;
        tx.commit().await?;
        lease.release();
        Ok(deleted.rows_affected())
    }
}
