//! What the consumer rows share.

use std::sync::atomic::{AtomicU64, Ordering};

use drill::{Program, Rig, Subject};
use futures_util::{Stream, StreamExt};
use lameduck::{Lameduck, Tracker};
use lameduck_consumer::{Consumer, Source};

use crate::{
    broker::Broker,
    case::Case,
    race::{Bench, Sample, Stopwatch},
};

/// Publishes `count` messages of `size` bytes.
pub async fn fill(rig: &impl Rig, count: u64, size: usize) -> anyhow::Result<()> {
    let ids: Vec<_> = (0..count).collect();
    let padded = |id: &u64| format!("{id:<20}") + &" ".repeat(size - 20);
    for chunk in ids.chunks((10_000_000 / size).min(1_000)) {
        rig.publish(&chunk.iter().map(padded).collect::<Vec<_>>()).await?;
    }
    Ok(())
}

/// Stops lameduck after the last message.
pub struct Countdown(AtomicU64, Tracker);

impl Countdown {
    pub fn new(count: u64, duck: &Lameduck) -> Self {
        Self(count.into(), duck.tracker())
    }

    /// Returns how many were left.
    pub fn tick(&self, messages: u64) -> u64 {
        let left = self.0.fetch_sub(messages, Ordering::Relaxed);
        if left == messages {
            self.1.shut_down();
        }
        left
    }
}

/// Times `count` messages through a handler that does nothing, from connecting until the last
/// acknowledgement is confirmed.
pub async fn consume(consumer: Consumer<impl Source>, count: u64) -> anyhow::Result<Sample> {
    time(counting_down(consumer, count)?, count).await
}

/// Like [`consume`], for a broker that keeps nothing: timed from when `publish` begins.
pub async fn consume_live(
    consumer: Consumer<impl Source>,
    count: u64,
    publish: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Sample> {
    let duck = counting_down(consumer.prefetch(count.try_into()?), count)?;
    let (tracker, running) = (duck.tracker(), tokio::spawn(duck.run()));
    tracker.started().await?;
    let stopwatch = Stopwatch::start()?;
    publish.await?;
    let report = running.await?;
    anyhow::ensure!(report.is_clean() && report.gates[0].summary.finished == count, "{report}");
    stopwatch.stop(count)
}

/// The peer of [`consume_live`]: a task that takes each message and drops it.
pub async fn bare_loop(
    messages: impl Stream<Item: Send> + Send + 'static,
    count: u64,
    publish: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Sample> {
    let (taken, stopwatch) =
        (tokio::spawn(messages.take(count as usize).count()), Stopwatch::start()?);
    publish.await?;
    anyhow::ensure!(taken.await? as u64 == count, "the messages ended");
    stopwatch.stop(count)
}

fn counting_down(consumer: Consumer<impl Source>, count: u64) -> anyhow::Result<Lameduck> {
    let duck = Lameduck::embedded().build()?;
    let consumer = consumer.state(Countdown::new(count, &duck));
    duck.add(
        "bench",
        consumer.handle(async |_, cx| {
            cx.state().tick(1);
            anyhow::Ok(())
        }),
    );
    Ok(duck)
}

/// Runs `duck`, whose one gate must finish `count` messages.
pub async fn time(duck: Lameduck, count: u64) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let report = duck.run().await;
    anyhow::ensure!(report.is_clean() && report.gates[0].summary.finished == count, "{report}");
    stopwatch.stop(count)
}

/// A worker's peak memory with one backlog, divided by that with ten times as long a one.
pub async fn memory<B: Broker>(bench: &mut Bench, broker: &B) -> anyhow::Result<()> {
    const BACKLOG: usize = 10_000;
    let row = format!("memory-{}", B::TRANSPORT);
    if bench.wants(&row) {
        let (program, rig) = (Program::current(Subject::Lameduck)?, || broker.rig(Case::of(0)));
        let short = drill::peak_memory(&rig().await?, &program, BACKLOG).await?;
        let long = drill::peak_memory(&rig().await?, &program, 10 * BACKLOG).await?;
        println!("{row}\n  {short} KiB at a backlog of {BACKLOG}, {long} KiB at ten times that");
        bench.record(&row, short as f64 / long as f64);
    }
    Ok(())
}
