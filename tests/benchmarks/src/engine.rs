//! The engine alone, on a source that costs nothing.

use std::{
    fmt::Display,
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use lameduck_consumer::*;
use tokio::sync::Semaphore;

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

const COUNT: u64 = 1_000_000;
const CONCURRENCY: u32 = 64;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let consumer = || Consumer::new(Numbers).concurrency(CONCURRENCY as usize);
    let runners = [
        runner("lameduck", || workload::consume(consumer(), COUNT)),
        runner("semaphore and a task each", async || tokio::spawn(task_each()).await?),
    ];
    bench.race("engine", &runners).await
}

async fn task_each() -> anyhow::Result<Sample> {
    let (permits, done) =
        (Arc::new(Semaphore::new(CONCURRENCY as usize)), Arc::new(AtomicU64::new(0)));
    let stopwatch = Stopwatch::start()?;
    for number in 0..COUNT {
        let (permit, done) = (Arc::clone(&permits).acquire_owned().await?, Arc::clone(&done));
        tokio::spawn(async move {
            black_box(number);
            done.fetch_add(1, Ordering::Relaxed);
            drop(permit);
        });
    }
    drop(permits.acquire_many(CONCURRENCY).await?);
    stopwatch.stop(done.load(Ordering::Relaxed))
}

#[derive(Clone)]
struct Number(u64);

impl Message for Number {
    fn name(&self) -> impl Display {
        self.0
    }
}

struct Numbers;
struct Counting(Lane<Number>);

impl Source for Numbers {
    type Message = Number;
    type Session = Counting;

    async fn open(&mut self, feed: Feed<Number>) -> Result<Counting, SourceError> {
        Ok(Counting(feed.lane(feed.window(), Settling::OneByOne)))
    }
}

impl Session for Counting {
    type Message = Number;

    async fn receive(&self) -> Result<(), SourceError> {
        let mut numbers = (0..COUNT).map(Number);
        while let Some(room) = self.0.room().await.filter(|_| numbers.size_hint().0 > 0) {
            self.0.deliver(numbers.by_ref().take(room));
        }
        self.0.feed().paused().await;
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Number>]) -> Result<(), SourceError> {
        black_box(settled);
        Ok(())
    }
}
