//! Handlers that take 5 ms, fed by a broker and by nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use drill::Rig;
use lameduck::{Lameduck, Tracker};
use lameduck_consumer::{Consumer, Source};
use tokio::task::JoinSet;

use crate::{
    broker::Broker,
    case::Case,
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

pub const COUNT: u64 = 6_400;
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

/// On a broker that keeps a backlog.
pub async fn on<B: Broker>(bench: &mut Bench, name: &str, broker: &B) -> anyhow::Result<()> {
    let run = async |place| consume(B::source(place), async { Ok(()) }).await;
    race(bench, name, async || broker.with_backlog(Case::of(COUNT), run).await).await
}

/// With the messages published once the consumer has started.
pub async fn live<R: Rig, S: Source>(
    bench: &mut Bench,
    name: &str,
    rig: impl AsyncFn() -> anyhow::Result<R>,
    source: fn(&R) -> S,
) -> anyhow::Result<()> {
    let run = async || {
        let rig = rig().await?;
        consume(source(&rig), workload::fill(&rig, COUNT, 100)).await
    };
    race(bench, name, run).await
}

/// `lameduck` must [`consume`] a source with [`COUNT`] messages.
pub async fn race(
    bench: &mut Bench,
    name: &str,
    lameduck: impl AsyncFn() -> anyhow::Result<Sample>,
) -> anyhow::Result<()> {
    let runners = [runner("lameduck", || lameduck()), runner("no broker", no_broker)];
    bench.race(&format!("slow-handler-{name}"), &runners).await
}

pub async fn consume(
    source: impl Source,
    publish: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Sample> {
    let duck = Lameduck::embedded().build()?;
    let clock = Clock::new(duck.tracker());
    let consumer = Consumer::new(source).concurrency(CONCURRENCY).state(Arc::clone(&clock));
    duck.add("bench", consumer.handle(async |_, cx| cx.state().handle().await));
    let running = tokio::spawn(duck.run());
    clock.tracker.started().await?;
    publish.await?;
    let report = running.await?;
    anyhow::ensure!(report.is_clean(), "{report}");
    clock.sample()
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
