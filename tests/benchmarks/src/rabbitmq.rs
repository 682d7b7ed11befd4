//! A backlog of small messages through handlers that do nothing.

use drill::rigs::rabbitmq::{Kind, Queue as Rig};
use futures_util::StreamExt;
use lameduck_rabbitmq::{Consumer, Queue, lapin::Connection};
use tokio_util::task::TaskTracker;

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

const COUNT: u64 = 50_000;
const PREFETCH: u16 = 256;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    for (row, kind) in [("rabbitmq-classic", Kind::Classic), ("rabbitmq-quorum", Kind::Quorum)] {
        let filled = async || {
            let rig = Rig::new(kind).await?;
            workload::fill(&rig, COUNT, 100).await.map(|()| rig)
        };
        let runners = [
            runner("lameduck", async || lameduck(filled().await?).await),
            runner("lapin, a task each", async || tokio::spawn(task_each(filled().await?)).await?),
        ];
        bench.race(row, &runners).await?;
    }
    workload::memory(bench, "rabbitmq-memory", async || Rig::new(Kind::Classic).await).await
}

async fn lameduck(rig: Rig) -> anyhow::Result<Sample> {
    let consumer = Consumer::new(Queue::connect(&rig.url, &rig.name));
    workload::consume(consumer.concurrency(PREFETCH.into()).prefetch(PREFETCH.into()), COUNT).await
}

async fn task_each(rig: Rig) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let connection = Connection::connect(&rig.url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let (options, arguments) = Default::default();
    let consumer = channel.basic_consume(rig.name.into(), "".into(), options, arguments).await?;

    let (tasks, mut deliveries) = (TaskTracker::new(), consumer.take(COUNT as usize));
    while let Some(delivery) = deliveries.next().await.transpose()? {
        tasks.spawn(async move { delivery.ack(Default::default()).await });
    }
    tasks.close();
    tasks.wait().await;
    connection.close(200, "bye".into()).await?;
    stopwatch.stop(COUNT)
}
