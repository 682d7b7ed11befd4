//! What keeps a peer that vanished, on either end of a connection, from holding anything for long.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use sqlx::{
    AssertSqlSafe, Connection, PgConnection, PgPool, PgTransaction, Postgres, pool::PoolConnection,
};

/// By default the server keeps a vanished client's locks for two hours, or for 15 minutes if it was
/// writing to it. This makes both 30 s.
const WATCH_THE_CLIENT: &str = "
    SET LOCAL tcp_keepalives_idle = 15; SET LOCAL tcp_keepalives_interval = 5;
    SET LOCAL tcp_keepalives_count = 3; SET LOCAL tcp_user_timeout = '30s'";

/// Nothing cancels the query of a dropped future, so a lock is awaited in turns of this length.
pub(crate) const WAIT_BRIEFLY: &str = "SET LOCAL lock_timeout = '1s'";

/// Begins a transaction with the statements in `opening`.
pub(crate) async fn begin<'c>(
    connection: &'c mut PgConnection,
    opening: &str,
) -> sqlx::Result<PgTransaction<'c>> {
    connection.begin_with(AssertSqlSafe(format!("{opening}; {WATCH_THE_CLIENT}"))).await
}

/// A server that vanished without closing its socket would otherwise be waited for forever.
pub(crate) async fn answered<T, E: From<sqlx::Error>>(
    limit: Duration,
    query: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(limit, query).await.map_err(|late| sqlx::Error::Io(late.into()))?
}

/// A connection that is closed unless it is [released](Self::release). One that is dropped in the
/// middle of a query would keep its place in the pool until the server answers a ping.
pub(crate) struct Lease {
    connection: PoolConnection<Postgres>,
    released: bool,
}

impl Lease {
    pub(crate) async fn acquire(pool: &PgPool) -> sqlx::Result<Self> {
        Ok(Self { connection: pool.acquire().await?, released: false })
    }

    pub(crate) fn release(mut self) {
        self.released = true;
    }
}

impl Deref for Lease {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.connection
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.connection
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.released {
            self.connection.close_on_drop();
        }
    }
}
