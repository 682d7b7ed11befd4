use std::time::Duration;

use anyhow::Context;
use lameduck::Lameduck;
use lameduck_redis::{Channel, Consumer, Stream};

use crate::{Args, Journal};

pub(crate) fn add_stream(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let mut stream = Stream::connect(&args.url, args.source()?, args.group()?);
    if let Some(millis) = args.lease {
        stream = stream.lease(Duration::from_millis(millis));
    }
    let consumer = Consumer::new(stream).concurrency(args.concurrency).state(journal);
    let consumer = consumer.handle(async |job, cx| {
        cx.state().work(job.get("body").context("the entry has no field `body`")?).await.map(drop)
    });
    duck.add("redis-stream", consumer);
    Ok(())
}

pub(crate) fn add_channel(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let consumer = Consumer::new(Channel::connect(&args.url, args.source()?))
        .concurrency(args.concurrency)
        .state(journal)
        .handle(async |job, cx| cx.state().work(job.body()).await.map(drop));
    duck.add("redis-pubsub", consumer);
    Ok(())
}
