//! Small messages through handlers that do nothing.

use drill::rigs::redis::{Channel as ChannelRig, GROUP, SERVERS, Stream as Rig};
use lameduck_redis::{
    Channel, Consumer, Stream,
    redis::{AsyncTypedCommands, Client, streams::StreamReadOptions},
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

const BACKLOG: u64 = 30_000;
const PUBLISHED: u64 = 100_000;
const PREFETCH: usize = 256;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let ours = || runner("lameduck", async || stream(filled().await?).await);
    let stock = |name, per_ack| {
        runner(
            name,
            move || async move { tokio::spawn(read_and_ack(filled().await?, per_ack)).await? },
        )
    };
    bench.race("redis-stream", &[ours(), stock("redis, an XACK each", 1)]).await?;
    // There an acknowledgement waits for the slowest entry of its read.
    bench
        .race("redis-stream-tuned-peers", &[ours(), stock("redis, an XACK a read", PREFETCH)])
        .await?;
    workload::memory(bench, "redis-stream-memory", async || Rig::new(SERVERS[0], None).await)
        .await?;
    bench.race("redis-pubsub", &[runner("lameduck", pubsub), runner("redis, bare", bare)]).await
}

async fn filled() -> anyhow::Result<Rig> {
    let rig = Rig::new(SERVERS[0], None).await?;
    workload::fill(&rig, BACKLOG, 100).await.map(|()| rig)
}

async fn stream(rig: Rig) -> anyhow::Result<Sample> {
    let consumer = Consumer::new(Stream::connect(&rig.route.url, &rig.name, GROUP));
    workload::consume(consumer.concurrency(PREFETCH).prefetch(PREFETCH), BACKLOG).await
}

async fn read_and_ack(rig: Rig, per_ack: usize) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let mut connection = Client::open(&*rig.route.url)?.get_multiplexed_async_connection().await?;
    let options = StreamReadOptions::default().group(GROUP, "peer").count(PREFETCH).block(250);
    let mut acked = 0;
    while acked < BACKLOG as usize {
        let reply = connection.xread_options(&[&rig.name], &[">"], &options).await?;
        let entries = reply.iter().flat_map(|reply| &reply.keys).flat_map(|key| &key.ids);
        for ids in Vec::from_iter(entries.map(|entry| &entry.id)).chunks(per_ack) {
            acked += connection.xack(&rig.name, GROUP, ids).await?;
        }
    }
    stopwatch.stop(BACKLOG)
}

async fn pubsub() -> anyhow::Result<Sample> {
    let rig = ChannelRig::new(SERVERS[0], None).await?;
    let consumer = Consumer::new(Channel::connect(&rig.route.url, &rig.name));
    workload::consume_live(consumer, PUBLISHED, workload::fill(&rig, PUBLISHED, 100)).await
}

async fn bare() -> anyhow::Result<Sample> {
    let rig = ChannelRig::new(SERVERS[0], None).await?;
    let mut pubsub = Client::open(&*rig.route.url)?.get_async_pubsub().await?;
    pubsub.subscribe(&rig.name).await?;
    let publish = workload::fill(&rig, PUBLISHED, 100);
    workload::bare_loop(pubsub.into_on_message(), PUBLISHED, publish).await
}
