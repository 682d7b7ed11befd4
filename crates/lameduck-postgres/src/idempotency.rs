use std::{
    any::type_name,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use lameduck_consumer::plumbing::within;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{PgConnection, PgPool, PgTransaction};

use crate::{
    Error,
    connection::{Lease, WAIT_BRIEFLY, begin},
    error::check_key,
    migrations::IDEMPOTENCY,
    table::Table,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_LIFE: Duration = DAY.saturating_mul(36_500);
/// One call in this many deletes expired keys, and can delete more than those calls added.
const PRUNE_EVERY: u32 = 100;

/// Keeps the session's own lock timeout, which `CLAIM` puts back for the handler's statements.
const BEGIN: &str =
    "BEGIN; SELECT set_config('lameduck.lock_timeout', current_setting('lock_timeout'), true)";

/// Waits for a concurrent holder of the key. A live key is not changed, but is locked.
const CLAIM: &str = "
    INSERT INTO {table} AS used (scope, key, request_sha256, expires_at)
    VALUES ($1, $2, sha256($3), 'infinity')
    ON CONFLICT (scope, key) DO UPDATE
    SET request_sha256 = excluded.request_sha256, result = NULL, created_at = now(),
        expires_at = 'infinity'
    WHERE used.expires_at <= now()
    RETURNING set_config('lock_timeout', current_setting('lameduck.lock_timeout'), true)";

const RECALL: &str = "
    SELECT result::text, coalesce(request_sha256 = sha256($3), true)
    FROM {table} WHERE scope = $1 AND key = $2";

const RECORD: &str = "
    UPDATE {table}
    SET result = $3::json, expires_at = clock_timestamp() + make_interval(secs => $4)
    WHERE scope = $1 AND key = $2";

const PRUNE: &str = "
    DELETE FROM {table} WHERE (scope, key) IN (
        SELECT scope, key FROM {table} WHERE expires_at <= now()
        ORDER BY expires_at LIMIT 1000 FOR UPDATE SKIP LOCKED
    )";

/// Runs a handler's writes once for each key, however often it is called. Clone it freely.
///
/// ```no_run
/// use lameduck_postgres::{Idempotency, sqlx};
///
/// async fn charge(keys: &Idempotency, payment: &str, cents: i64) -> anyhow::Result<i64> {
///     keys.once("charge", payment, async |tx| {
///         let sql = "UPDATE accounts SET balance = balance - $1 WHERE id = 7 RETURNING balance";
///         Ok(sqlx::query_scalar(sql).bind(cents).fetch_one(tx).await?)
///     })
///     .await
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Idempotency {
    pool: PgPool,
    table: Table,
    life: Duration,
    calls: Arc<AtomicU32>,
}

impl Idempotency {
    /// The keys in `table` or `schema.table`. Each part is quoted, so its letter case is kept.
    pub fn new(pool: PgPool, table: impl AsRef<str>) -> Result<Self, Error> {
        let table = Table::parse(table.as_ref())?;
        Ok(Self { pool, table, life: 30 * DAY, calls: Arc::default() })
    }

    /// How long after its commit a key is remembered. The default is 30 days. A repeat that comes
    /// later runs again, so keep it above the time for which your broker keeps messages.
    pub fn expire_after(self, life: Duration) -> Result<Self, Error> {
        within("expire_after", life, Duration::from_millis(1), LONGEST_LIFE)
            .map_err(Error::Invalid)?;
        Ok(Self { life, ..self })
    }

    /// Creates the table, or brings it up to date. Any number of processes may call this at once,
    /// and it needs no privilege when there is nothing to do.
    pub async fn migrate(&self) -> Result<(), Error> {
        IDEMPOTENCY.migrate(&self.table, &self.pool).await
    }

    /// What [`migrate`](Self::migrate) runs, one script for each format, for a migration tool of
    /// your own.
    pub fn migrations(&self) -> Vec<String> {
        IDEMPOTENCY.statements(&self.table)
    }

    /// Runs `work`, and commits its writes, the key and its result in one transaction. If the key
    /// is already there, returns the stored result instead. A concurrent repeat waits for the first.
    ///
    /// After an error, a panic or a cancellation in `work`, nothing is written and the key is free.
    /// `scope` names the operation, so that two handlers of one message do not share its key. Both
    /// have 1 to 1,024 bytes.
    pub async fn once<T, E>(
        &self,
        scope: &str,
        key: &str,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.run(Call { scope, key, request: None }, work).await
    }

    /// Like [`once`](Self::once), for keys that a client chooses: a repeat whose `request` differs
    /// from the first gets [`Error::KeyReused`]. Only the request's hash is stored.
    pub async fn once_for<T, E>(
        &self,
        scope: &str,
        key: &str,
        request: &[u8],
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.run(Call { scope, key, request: Some(request) }, work).await
    }

    async fn run<T, E>(
        &self,
        call: Call<'_>,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        check_key("an idempotency scope", call.scope)?;
        check_key("an idempotency key", call.key)?;
        let mut lease = Lease::acquire(&self.pool).await.map_err(Error::from)?;
        self.prune_now_and_then(&mut lease).await;
        let result = self.run_on(&mut lease, call, work).await;
        lease.release();
        result
    }

    async fn run_on<T, E>(
        &self,
        connection: &mut PgConnection,
        call: Call<'_>,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let (mut tx, is_first) = loop {
            match self.claim(connection, call).await {
                Err(error) if error.is_contention() => {}
                claimed => break claimed?,
            }
        };
        if !is_first {
            return Ok(decode(&self.recall(tx, call).await?)?);
        }
        let result = serde_json::to_string(&work(&mut tx).await?).map_err(unusable::<T>)?;
        // Before the commit, so that no result is stored which a repeat could not read.
        let decoded = decode(&result)?;
        self.record(tx, call, &result).await.map_err(Error::from)?;
        Ok(decoded)
    }

    async fn claim<'c>(
        &self,
        connection: &'c mut PgConnection,
        call: Call<'_>,
    ) -> Result<(PgTransaction<'c>, bool), Error> {
        let mut tx = begin(connection, &format!("{BEGIN}; {WAIT_BRIEFLY}")).await?;
        let claim = sqlx::query(self.table.sql(CLAIM)).bind(call.scope).bind(call.key);
        let claimed = claim.bind(call.request).execute(&mut *tx).await?;
        Ok((tx, claimed.rows_affected() == 1))
    }

    async fn recall(&self, mut tx: PgTransaction<'_>, call: Call<'_>) -> Result<String, Error> {
        let recall = sqlx::query_as(self.table.sql(RECALL)).bind(call.scope).bind(call.key);
        let (result, same_request) = recall.bind(call.request).fetch_one(&mut *tx).await?;
        tx.rollback().await?;
        if same_request { Ok(result) } else { Err(Error::KeyReused) }
    }

    async fn record(
        &self,
        mut tx: PgTransaction<'_>,
        call: Call<'_>,
        result: &str,
    ) -> sqlx::Result<()> {
        let record = sqlx::query(self.table.sql(RECORD)).bind(call.scope).bind(call.key);
        record.bind(result).bind(self.life.as_secs_f64()).execute(&mut *tx).await?;
        tx.commit().await
    }

    async fn prune_now_and_then(&self, connection: &mut PgConnection) {
        if self.calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(PRUNE_EVERY)
            && let Err(error) = sqlx::query(self.table.sql(PRUNE)).execute(connection).await
        {
            tracing::warn!(table = %self.table, %error, "could not delete expired keys");
        }
    }
}

#[derive(Clone, Copy)]
struct Call<'a> {
    scope: &'a str,
    key: &'a str,
    request: Option<&'a [u8]>,
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(unusable::<T>)
}

fn unusable<T>(_: serde_json::Error) -> Error {
    Error::Result(type_name::<T>())
}
