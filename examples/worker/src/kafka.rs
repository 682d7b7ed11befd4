//! Jobs from a Kafka topic.

use anyhow::Context;
use lameduck::Lameduck;
use lameduck_kafka::{Consumer, Topics, rdkafka::ClientConfig};

use crate::{Args, Journal};

/// The brokers, the group and whatever `--set` adds.
pub fn config(args: &Args) -> anyhow::Result<ClientConfig> {
    let mut config: ClientConfig = args.set.iter().cloned().collect();
    config.set("bootstrap.servers", &args.url);
    config.set("group.id", args.group.as_ref().context("Kafka needs --group")?);
    Ok(config)
}

pub(crate) fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let consumer = Consumer::new(Topics::connect_with(&config(args)?, [args.source()?]))
        .concurrency(args.concurrency)
        .state(journal)
        .handle(async |job, cx| cx.state().work(job.body()).await.map(drop));
    duck.add("kafka", consumer);
    Ok(())
}
