//! A schema at `DATABASE_URL`, and an outbox in it.

use std::time::Duration;

use anyhow::Context;
use lameduck_postgres::{
    Event, Outbox,
    sqlx::{self, AssertSqlSafe, PgPool},
};
use url::Url;

use super::{Leftovers, Rig, broker_url, unique_name};
use crate::Proxy;

/// A new schema with an empty table `outbox`.
#[derive(Debug)]
pub struct Database {
    /// The schema's name, which needs no quotes.
    pub schema: String,
    /// A URL whose connections use the schema, and have its name as their `application_name`.
    pub url: String,
    /// The harness's own connections.
    pub pool: PgPool,
    /// The table.
    pub outbox: Outbox,
}

impl Database {
    /// Creates the schema.
    pub async fn new() -> anyhow::Result<Self> {
        let schema = unique_name().replace('-', "_");
        let mut url = Url::parse(&broker_url("DATABASE_URL")?)?;
        url.query_pairs_mut().append_pair("options[search_path]", &schema);
        let pool = PgPool::connect(url.as_str()).await.context("connecting to DATABASE_URL")?;
        url.query_pairs_mut().append_pair("application_name", &schema);

        let outbox = Outbox::new("outbox")?;
        let database = Self { schema, url: url.into(), pool, outbox };
        database.execute(format!("CREATE SCHEMA {}", database.schema)).await?;
        database.outbox.migrate(&database.pool).await?;
        Ok(database)
    }

    /// Makes [`url`](Self::url) go through a proxy.
    pub async fn behind_proxy(&mut self) -> anyhow::Result<Proxy> {
        let (proxy, url) = Proxy::before(&self.url, Duration::ZERO).await?;
        self.url = url;
        Ok(proxy)
    }

    /// Runs statements of the harness's own.
    pub async fn execute(&self, sql: impl Into<String>) -> anyhow::Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(&self.pool).await?;
        Ok(())
    }

    /// `SELECT count(*) FROM` this.
    pub async fn count(&self, rows: &str) -> anyhow::Result<u64> {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}")));
        count.fetch_one(&self.pool).await.map(i64::unsigned_abs).map_err(Into::into)
    }

    /// Enqueues keys and payloads, in one transaction.
    pub async fn enqueue(
        &self,
        rows: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> anyhow::Result<()> {
        let rows = rows.into_iter();
        let events = rows.map(|(key, body)| Event::new("jobs", key.to_string(), body.to_string()));
        let (events, mut tx) = (Vec::from_iter(events), self.pool.begin().await?);
        self.outbox.enqueue_all(&mut tx, &events).await?;
        Ok(tx.commit().await?)
    }
}

impl Rig for Database {
    fn arguments(&self) -> Vec<String> {
        super::arguments("outbox", &self.url, "outbox")
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        self.enqueue(jobs.iter().map(|job| (job, job))).await
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let waiting = self.count("outbox WHERE published_at IS NULL").await?;
        Ok(Leftovers { waiting, dead_lettered: 0 })
    }
}
