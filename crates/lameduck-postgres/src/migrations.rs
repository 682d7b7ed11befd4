//! The stored formats.
//!
//! A table says which formats it has through constraints named `lameduck_KIND_format_N`, which
//! follow it through a rename, a dump and a drop. Migration N adds the Nth. It keeps the earlier
//! ones for as long as the releases that need them can still use the table, so that old and new
//! processes can share it during a deploy.

use sqlx::{PgConnection, PgPool};

use crate::{
    Error,
    connection::{Lease, WAIT_BRIEFLY, begin},
    table::Table,
};

pub(crate) struct Format {
    kind: &'static str,
    migrations: &'static [&'static str],
}

pub(crate) const OUTBOX: Format =
    Format { kind: "outbox", migrations: &[include_str!("../migrations/outbox-1.sql")] };

pub(crate) const IDEMPOTENCY: Format =
    Format { kind: "idempotency", migrations: &[include_str!("../migrations/idempotency-1.sql")] };

/// "lameduck" in ASCII. One lock for all tables, since two names can mean the same one.
const LOCK: i64 = 0x6c61_6d65_6475_636b;

impl Format {
    pub(crate) fn statements(&self, table: &Table) -> Vec<String> {
        self.migrations.iter().map(|sql| table.sql(sql).as_str().to_owned()).collect()
    }

    pub(crate) async fn migrate(&self, table: &Table, pool: &PgPool) -> Result<(), Error> {
        let mut lease = Lease::acquire(pool).await?;
        loop {
            let migrated = self.try_to_migrate(table, &mut lease).await;
            if !migrated.as_ref().is_err_and(Error::is_contention) {
                lease.release();
                return migrated;
            }
        }
    }

    async fn try_to_migrate(
        &self,
        table: &Table,
        connection: &mut PgConnection,
    ) -> Result<(), Error> {
        let opening = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {WAIT_BRIEFLY}");
        let mut tx = begin(connection, &opening).await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(LOCK).execute(&mut *tx).await?;
        for migration in self.missing(table, &mut tx).await? {
            sqlx::raw_sql(table.sql(migration)).execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    pub(crate) async fn check(&self, table: &Table, pool: &PgPool) -> Result<(), Error> {
        let mut lease = Lease::acquire(pool).await?;
        let missing = self.missing(table, &mut lease).await?;
        lease.release();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Format(format!("the table {table} is missing or out of date: call `migrate`")))
    }

    async fn missing(
        &self,
        table: &Table,
        connection: &mut PgConnection,
    ) -> Result<&'static [&'static str], Error> {
        let constraints: Option<Vec<String>> = sqlx::query_scalar(
            "SELECT ARRAY(SELECT conname::text FROM pg_constraint WHERE conrelid = found)
             FROM to_regclass($1) AS found WHERE found IS NOT NULL",
        )
        .bind(table.to_string())
        .fetch_optional(connection)
        .await?;
        let Some(constraints) = constraints else { return Ok(self.migrations) };

        let (kind, ours) = (self.kind, self.migrations.len());
        let prefix = format!("lameduck_{kind}_format_");
        let formats = || constraints.iter().filter_map(|c| c.strip_prefix(&prefix)?.parse().ok());
        match (formats().filter(|&format: &usize| format <= ours).max(), formats().min()) {
            (Some(reached), _) => Ok(&self.migrations[reached..]),
            (None, Some(newer)) => Err(Error::Format(format!(
                "the table {table} has format {newer}, and this release knows only up to {ours}"
            ))),
            (None, None) => Err(Error::Format(format!(
                "the table {table} exists, but is not one of lameduck's {kind} tables"
            ))),
        }
    }
}
