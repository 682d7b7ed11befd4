//! The scenario of an API, a RabbitMQ consumer and a pool in one process.

use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use lameduck::Lameduck;
use lameduck_http::{Listener, Probes, Server};
use lameduck_rabbitmq::{Consumer, Queue};
use worker::{Args, Journal};

/// The job that the pool's hook writes to the journal.
const POOL_CLOSES: &[u8] = b"999 0";

/// Takes the worker's arguments, with the broker at `AMQP_URL`.
pub(crate) async fn add(duck: &Lameduck) -> anyhow::Result<()> {
    let args = Args::parse_from(std::env::args().skip(1));
    let pool = Arc::new(Journal::open(&args.journal)?);
    let closing = Arc::clone(&pool);
    duck.on_close("pool", async move { closing.work(POOL_CLOSES).await.map(drop) });

    let jobs = Consumer::new(Queue::connect(std::env::var("AMQP_URL")?, args.source()?))
        .state(Arc::clone(&pool))
        .handle(async |job, cx| cx.state().work(job.body()).await.map(drop));
    duck.add("jobs", jobs);
    let routes = worker::servers::http_routes(pool);
    duck.add("api", Server::new(Listener::bind(&args.url).await?, routes));
    let probes = Listener::bind(args.probes.context("--probes is needed")?).await?;
    Ok(Probes::new(duck.tracker()).serve(probes)?)
}
