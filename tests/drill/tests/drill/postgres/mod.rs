mod faults;
mod formats;
mod idempotency;
mod last_round;
mod relay;
mod stopping;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use drill::{patiently, rigs::postgres::Database};
use lameduck::lock;
use lameduck_postgres::{
    Error, Event, Idempotency, Outbox, Record, Relay, RelayGate,
    sqlx::{self, PgPool},
};

use crate::support::*;

/// Longer than any test, so that only a notification can wake a relay.
const NEVER: Duration = Duration::from_secs(600);
const WAITING: &str = "outbox WHERE published_at IS NULL";

fn relay(database: &Database) -> Result<Relay> {
    Ok(database.outbox.relay(PgPool::connect_lazy(&database.url)?))
}

fn text(record: &Record) -> &str {
    str::from_utf8(record.payload()).unwrap()
}

/// A broker that confirms everything.
#[derive(Clone, Default)]
struct Published(Arc<Mutex<Vec<Record>>>);

impl Published {
    fn by(&self, relay: Relay) -> RelayGate {
        let published = self.clone();
        relay.publish(async move |record| published.confirm(record))
    }

    fn confirm(&self, record: Record) -> Result<()> {
        lock(&self.0).push(record);
        Ok(())
    }

    fn texts(&self) -> Vec<String> {
        lock(&self.0).iter().map(|record| text(record).to_owned()).collect()
    }

    async fn reaches(&self, count: usize) -> Result<()> {
        until(&format!("{count} rows to be published"), || lock(&self.0).len() >= count).await
    }
}

async fn until_count(database: &Database, rows: &str, count: u64) -> Result<()> {
    let poll = async {
        while database.count(rows).await? != count {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    };
    patiently(&format!("{count} of {rows}"), poll).await?
}

async fn until_listening(database: &Database, relays: u64) -> Result<()> {
    let schema = &database.schema;
    let listeners = format!(
        "pg_stat_activity
         WHERE application_name = '{schema}' AND query LIKE 'LISTEN%' AND state = 'idle'"
    );
    until_count(database, &listeners, relays).await
}
