//! Handlers that take 5 ms, fed by a broker and by nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use lameduck::{Lameduck, Tracker};
use lameduck_consumer::{Consumer, Source};
use tokio::task::JoinSet;

use crate::race::{Bench, Sample, Stopwatch, runner};

pub const COUNT: u64 = 12_800;
const CONCURRENCY: usize = 64;

/// Times from the first handler's start to the last one's end, which leaves out connecting.
struct Clock {
    stopwatch: std::sync::OnceLock<Stopwatch>,
    left: AtomicU64,
    sample: std::sync::OnceLock<Sample>,
    tracker: Tracker,
}

impl Clock {
    fn new(tracker: Tracker) -> Arc<Self> {
        Arc::new(Self {
            stopwatch: Default::default(),
            left: COUNT.into(),
            sample: Default::default(),
            tracker,
        })
    }

    async fn handle(&self) -> anyhow::Result<()> {
        let stopwatch = match self.stopwatch.get() {
            Some(running) => *running,
            None => Stopwatch::start().map(|new| *self.stopwatch.get_or_init(|| new))?,
        };
        tokio::time::sleep(Duration::from_millis(5)).await;
        if self.left.fetch_sub(1, Ordering::Relaxed) == 1 {
            let _ = self.sample.set(stopwatch.stop(COUNT)?);
            self.tracker.shut_down();
        }
        Ok(())
    }

    fn sample(&self) -> anyhow::Result<Sample> {
        self.sample.get().copied().ok_or_else(|| anyhow::anyhow!("not all messages were handled"))
    }
}

/// `consumer` must have [`COUNT`] messages waiting.
pub async fn race<S: Source>(
    bench: &mut Bench,
    row: &str,
    consumer: impl AsyncFn() -> anyhow::Result<Consumer<S>>,
) -> anyhow::Result<()> {
    let lameduck = async || {
        let duck = Lameduck::embedded().build()?;
        let clock = Clock::new(duck.tracker());
        let consumer = consumer().await?.concurrency(CONCURRENCY).state(Arc::clone(&clock));
        duck.add("bench", consumer.handle(async |_, cx| cx.state().handle().await));
        let report = duck.run().await;
        anyhow::ensure!(report.is_clean(), "{report}");
        clock.sample()
    };
    bench.race(row, &[runner("lameduck", &lameduck), runner("no broker", no_broker)]).await
}

async fn no_broker() -> anyhow::Result<Sample> {
    let (clock, mut handlers) =
        (Clock::new(Lameduck::embedded().build()?.tracker()), JoinSet::new());
    for _ in 0..CONCURRENCY {
        let clock = Arc::clone(&clock);
        handlers.spawn(async move {
            for _ in 0..COUNT / CONCURRENCY as u64 {
                clock.handle().await?;
            }
            anyhow::Ok(())
        });
    }
    handlers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    clock.sample()
}
