//! A backlog of small jobs through handlers that do nothing.

use drill::rigs::bullmq::{Queue as Rig, connection};
use lameduck_bullmq::{
    Consumer, Queue,
    bullmq::{Job, Worker, WorkerOptions, worker::WorkerEvent},
    serde_json::Value,
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

const COUNT: u64 = 20_000;
const CONCURRENCY: usize = 64;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let filled = async || {
        let rig = Rig::new().await?;
        workload::fill(&rig, COUNT, 100).await.map(|()| rig)
    };
    let runners = [
        runner("lameduck", async || lameduck(filled().await?).await),
        runner("bullmq-official", async || tokio::spawn(official(filled().await?)).await?),
    ];
    bench.race("bullmq", &runners).await
}

async fn lameduck(rig: Rig) -> anyhow::Result<Sample> {
    let consumer = Consumer::new(Queue::connect(&rig.url, &rig.name));
    workload::consume(consumer.concurrency(CONCURRENCY), COUNT).await
}

/// Timed to its last completion, without the seconds that its `close` takes.
async fn official(rig: Rig) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let connection = connection(&rig.url);
    let options = WorkerOptions { connection, concurrency: CONCURRENCY, ..Default::default() };
    let process = |_: Job, _| async { Ok(Value::Null) };
    let worker = Worker::with_options(&rig.name, process, options).await?;
    let mut completed = 0;
    while completed < COUNT {
        completed +=
            u64::from(matches!(worker.next_event().await, Some(WorkerEvent::Completed { .. })));
    }
    let sample = stopwatch.stop(COUNT);
    worker.close(0).await?;
    sample
}
