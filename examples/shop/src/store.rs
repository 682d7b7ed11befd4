use std::time::Duration;

use anyhow::Context;
use lameduck_postgres::{
    Idempotency, Outbox,
    sqlx::{PgPool, postgres::PgPoolOptions},
};

use crate::Config;

/// The database, and lameduck's two tables in it. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Store {
    /// The connections.
    pub pool: PgPool,
    /// Messages that wait for the relay.
    pub outbox: Outbox,
    /// The requests and charges that were already carried out.
    pub keys: Idempotency,
}

impl Store {
    /// Opens the pool.
    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        // A call that cannot get a connection must fail well inside the grace period.
        let pool = PgPoolOptions::new().max_connections(20).acquire_timeout(Duration::from_secs(5));
        let pool = pool.connect(&config.database_url).await.context("connecting to PostgreSQL")?;
        let keys = Idempotency::new(pool.clone(), "idempotency_keys")?;
        Ok(Self { pool, outbox: Outbox::new("outbox")?, keys })
    }
}
