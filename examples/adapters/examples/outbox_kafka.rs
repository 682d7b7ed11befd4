//! Relays the table `outbox` at `DATABASE_URL` to Kafka at `KAFKA_URL`. Stop it with Ctrl-C.

use std::{env, time::Duration};

use lameduck::{Lameduck, Report};
use lameduck_kafka::rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use lameduck_postgres::{Outbox, Record, sqlx::PgPool};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let outbox = Outbox::new("outbox")?;
    outbox.migrate(&pool).await?;

    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", env::var("KAFKA_URL")?)
        .set("enable.idempotence", "true")
        // Below the relay's timeout, so that no message is still queued when its row is retried.
        .set("message.timeout.ms", "8000")
        // Each row of a key waits for the one before, so lingering would slow the key down.
        .set("linger.ms", "0")
        .create()?;
    let relay = outbox.relay(pool.clone());
    duck.add("relay", relay.publish(async move |record| publish(&producer, record).await));
    duck.on_close("postgres", async move { pool.close().await });

    Ok(duck.run().await)
}

async fn publish(producer: &FutureProducer, record: Record) -> anyhow::Result<()> {
    let mut headers = OwnedHeaders::new();
    for (key, value) in record.headers().chain([("message-id", record.message_id())]) {
        headers = headers.insert(Header { key, value: Some(value) });
    }
    let message = FutureRecord::to(record.topic()).key(record.key()).payload(record.payload());
    // This resolves once the brokers have the message.
    producer.send(message.headers(headers), Duration::ZERO).await.map_err(|(error, _)| error)?;
    Ok(())
}
