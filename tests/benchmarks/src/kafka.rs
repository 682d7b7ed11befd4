//! A backlog of small messages on real Kafka.

use drill::rigs::kafka::{Protocol, Topic};
use lameduck_kafka::{
    Consumer, Topics,
    rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer},
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    slow, workload,
};

const COUNT: u64 = 1_000_000;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    if bench.wants("kafka") || bench.wants("kafka-tuned") {
        let rig = filled(12, COUNT).await?;
        let ours = || runner("lameduck", || workload::consume(consumer(&rig), COUNT));
        let stock = runner("rdkafka's at-least-once loop", || at_least_once(&rig, "1000"));
        bench.race("kafka", &[ours(), stock]).await?;
        let tuned = runner("that, fetch.queue.backoff.ms=10", || at_least_once(&rig, "10"));
        bench.race("kafka-tuned", &[ours(), tuned]).await?;
    }
    for partitions in [1, 12] {
        let row = format!("kafka-slow-handler-{partitions}");
        if bench.wants(&row) {
            let rig = filled(partitions, slow::COUNT).await?;
            slow::race(bench, &row, async || Ok(consumer(&rig))).await?;
        }
    }
    workload::memory(bench, "kafka-memory", async || Topic::new(1, Protocol::Eager).await).await
}

async fn filled(partitions: i32, count: u64) -> anyhow::Result<Topic> {
    let mut rig = Topic::new(partitions, Protocol::Eager).await?;
    rig.keys = 10_007;
    workload::fill(&rig, count, 100).await.map(|()| rig)
}

/// A group of its own, which reads the whole topic.
fn consumer(rig: &Topic) -> Consumer<Topics> {
    Consumer::new(Topics::connect(&rig.url, drill::rigs::unique_name(), [&rig.name]))
}

async fn at_least_once(rig: &Topic, fetch_backoff: &str) -> anyhow::Result<Sample> {
    let (mut config, topic) = (rig.brokers(), rig.name.clone());
    config.set("group.id", drill::rigs::unique_name()).set("auto.offset.reset", "earliest");
    config.set("enable.auto.offset.store", "false").set("fetch.queue.backoff.ms", fetch_backoff);
    let consume = async move {
        let stopwatch = Stopwatch::start()?;
        let consumer: StreamConsumer = config.create()?;
        consumer.subscribe(&[&topic])?;
        for _ in 0..COUNT {
            consumer.store_offset_from_message(&consumer.recv().await?)?;
        }
        consumer.commit_consumer_state(CommitMode::Sync)?;
        stopwatch.stop(COUNT)
    };
    tokio::spawn(consume).await?
}
