use anyhow::Context;
use lameduck::Lameduck;
use lameduck_bullmq::{Consumer, Queue};

use crate::{Args, Journal};

pub(crate) fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let consumer = Consumer::new(Queue::connect(&args.url, args.source()?))
        .concurrency(args.concurrency)
        .state(journal)
        .handle(async |job, cx| {
            let body = job.data()["body"].as_str().context("the job has no text in data.body")?;
            job.set_return_value(cx.state().work(body.as_bytes()).await?);
            anyhow::Ok(())
        });
    duck.add("bullmq", consumer);
    Ok(())
}
