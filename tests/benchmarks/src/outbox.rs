//! A full outbox, published to RabbitMQ with confirms, and to nowhere.

use std::sync::Arc;

use drill::rigs::{
    postgres::Database,
    rabbitmq::{Kind, Queue},
};
use lameduck::Lameduck;
use lameduck_postgres::sqlx;
use lameduck_rabbitmq::lapin::BasicProperties;

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload::{self, Countdown},
};

const KEYS: u64 = 1_000;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    for (row, count, has_broker) in [("outbox", 10_000, true), ("no-broker-outbox", 30_000, false)]
    {
        let filled = async || {
            let database = Database::new().await?;
            database.enqueue((0..count).map(|id| (id % KEYS, format!("{id:<100}")))).await?;
            database.execute("ANALYZE outbox").await?;
            let queue = if has_broker { Some(Queue::new(Kind::Classic).await?) } else { None };
            anyhow::Ok((database, Broker(queue)))
        };
        let runners = [
            runner("lameduck", async || lameduck(filled().await?, count).await),
            runner("sqlx, 50 rows one by one", async || one_by_one(filled().await?, count).await),
        ];
        bench.race(row, &runners).await?;
    }
    Ok(())
}

struct Broker(Option<Queue>);

impl Broker {
    async fn publish(&self, payload: &[u8]) -> anyhow::Result<()> {
        let Some(Queue { channel, name, .. }) = &self.0 else { return Ok(()) };
        let (queue, properties) = (name.as_str().into(), BasicProperties::default());
        let sent = channel.basic_publish("".into(), queue, Default::default(), payload, properties);
        anyhow::ensure!(sent.await?.await?.is_ack(), "the broker refused a row");
        Ok(())
    }
}

async fn lameduck((database, broker): (Database, Broker), count: u64) -> anyhow::Result<Sample> {
    let duck = Lameduck::embedded().build()?;
    let shared = Arc::new((broker, Countdown::new(count, &duck)));
    let relay = database.outbox.relay(database.pool.clone()).publish(async move |record| {
        shared.0.publish(record.payload()).await.map(|()| _ = shared.1.tick(1))
    });
    duck.add("bench", relay);
    workload::time(duck, count).await
}

/// It keeps no order between relays, and reads only what it needs.
async fn one_by_one((database, broker): (Database, Broker), count: u64) -> anyhow::Result<Sample> {
    let (stopwatch, mut left) = (Stopwatch::start()?, count as usize);
    while left > 0 {
        let mut tx = database.pool.begin().await?;
        let select = sqlx::query_as(
            "SELECT id, topic, key, payload FROM outbox WHERE published_at IS NULL
             ORDER BY published_at, id LIMIT 50 FOR UPDATE SKIP LOCKED",
        );
        let rows: Vec<(i64, String, String, Vec<u8>)> = select.fetch_all(&mut *tx).await?;
        for (.., payload) in &rows {
            broker.publish(payload).await?;
        }
        let mark = sqlx::query("UPDATE outbox SET published_at = now() WHERE id = ANY($1)");
        mark.bind(Vec::from_iter(rows.iter().map(|row| row.0))).execute(&mut *tx).await?;
        tx.commit().await?;
        left -= rows.len();
    }
    stopwatch.stop(count)
}
