//! A backlog of small jobs through handlers that do nothing.

use drill::rigs::bullmq::{Queue as Rig, connection};
use lameduck_bullmq::{
    Consumer, Queue,
    bullmq::{Job, Worker, WorkerOptions, worker::WorkerEvent},
    serde_json::Value,
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    slow, workload,
};

const COUNT: u64 = 10_000;
const CONCURRENCY: usize = 64;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let runners = [
        runner("lameduck", async || lameduck(filled(COUNT).await?).await),
        runner("bullmq-official", async || tokio::spawn(official(filled(COUNT).await?)).await?),
    ];
    bench.race("bullmq", &runners).await?;
    let run = async || {
        let rig = filled(slow::COUNT).await?;
        slow::consume(Queue::connect(&rig.url, &rig.name), async { Ok(()) }).await
    };
    slow::race(bench, "bullmq", run).await
}

async fn filled(count: u64) -> anyhow::Result<Rig> {
    let rig = Rig::new().await?;
    workload::fill(&rig, count, 100).await.map(|()| rig)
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
