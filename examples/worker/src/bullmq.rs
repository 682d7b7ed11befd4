use anyhow::Context;
use lameduck::Lameduck;
use lameduck_bullmq::{Consumer, Queue, bullmq::WorkerOptions};

use crate::{Args, Journal};

pub(crate) fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let mut options = WorkerOptions::default();
    options.connection.url.clone_from(&args.url);
    if let Some(lease) = args.lease {
        // A job is often in hand at more than one kill, and BullMQ would fail it at the second.
        (options.lock_duration, options.max_stalled_count) = (lease, 100);
        options.stalled_interval = lease / 4;
    }
    let consumer = Consumer::new(Queue::connect_with(options, args.source()?))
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
