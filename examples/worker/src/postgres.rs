use std::sync::Arc;

use anyhow::Context;
use axum::{Router, http::StatusCode, routing::post};
use lameduck::Lameduck;
use lameduck_http::{Listener, Server};
use lameduck_postgres::{
    Event, Idempotency, Outbox,
    sqlx::{self, PgPool},
};
use lameduck_rabbitmq::{Consumer, Queue};

use crate::{Args, Journal};

pub(crate) async fn add_relay(
    duck: &Lameduck,
    args: &Args,
    journal: Journal,
) -> anyhow::Result<()> {
    let (outbox, journal) = (Outbox::new(args.source()?)?, Arc::new(journal));
    let pool = PgPool::connect_lazy(&args.url)?;
    let published = Arc::clone(&journal);
    let relay = outbox.relay(pool.clone());
    let relay = relay.publish(async move |record| published.work(record.payload()).await.map(drop));
    let relay = duck.add("outbox", relay);

    let Some(address) = &args.api else { return Ok(()) };
    let work = async move |job: String| {
        let write = async {
            let id = journal.work(job.as_bytes()).await?;
            let mut tx = pool.begin().await?;
            outbox.enqueue(&mut tx, Event::new("jobs", id, job.as_bytes())).await?;
            anyhow::Ok(tx.commit().await?)
        };
        write.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    let app = Router::new().route("/work", post(work));
    duck.add("api", Server::new(Listener::bind(address).await?, app));
    relay.after("api");
    Ok(())
}

/// Charges each job's ID, and then does the job: a kill finds it charged and unacknowledged.
pub(crate) async fn add_charges(
    duck: &Lameduck,
    args: &Args,
    journal: Journal,
) -> anyhow::Result<()> {
    let pool = PgPool::connect(args.database.as_deref().context("charges needs --database")?);
    let keys = Idempotency::new(pool.await?, "idempotency_keys")?;
    keys.migrate().await?;
    let consumer = Consumer::new(Queue::connect(&args.url, args.source()?))
        .concurrency(args.concurrency)
        .state((keys, journal))
        .handle(async |job, cx| {
            let (keys, journal) = cx.state();
            let id = str::from_utf8(job.body())?.split(' ').next().unwrap_or_default();
            let cents: i64 = id.parse()?;
            keys.once("charge", id, async |tx| {
                let charge = "UPDATE account SET balance = balance - $1, charges = charges + 1";
                sqlx::query(charge).bind(cents).execute(tx).await?;
                anyhow::Ok(())
            })
            .await?;
            journal.work(job.body()).await.map(drop)
        });
    duck.add("charges", consumer);
    Ok(())
}
