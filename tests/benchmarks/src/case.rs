//! One way of consuming a backlog, for lameduck and for the plain loop beside it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt};
use lameduck::Lameduck;
use lameduck_consumer::{Consumer, Source};
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::{
    race::Sample,
    workload::{self, Countdown},
};

#[derive(Clone, Copy)]
pub struct Case {
    pub count: u64,
    pub size: usize,
    pub interface: Interface,
    pub concurrency: u16,
    pub prefetch: u16,
    /// How many keys the messages are ordered by.
    pub keys: Option<u64>,
    /// Whether one message in 1,000 takes 20 ms.
    pub has_slow: bool,
    /// Whether the plain loop gives each message a span and metrics, as lameduck does.
    pub telemetry: bool,
    pub one_thread: bool,
    pub round_trip: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Handler,
    Stream,
    Batches,
}

impl Case {
    /// Messages of 100 bytes, 256 at a time.
    pub fn of(count: u64) -> Self {
        Self {
            count,
            size: 100,
            interface: Interface::Handler,
            concurrency: 256,
            prefetch: 256,
            keys: None,
            has_slow: false,
            telemetry: false,
            one_thread: false,
            round_trip: None,
        }
    }

    async fn work(has_slow: bool, number: u64) {
        if has_slow && number % 1_000 == 500 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Timed from connecting until the last acknowledgement is confirmed.
    pub async fn lameduck(self, source: impl Source) -> anyhow::Result<Sample> {
        let (duck, has_slow) = (Lameduck::embedded().build()?, self.has_slow);
        let mut consumer = Consumer::new(source).state(Countdown::new(self.count, &duck));
        consumer = consumer.concurrency(self.concurrency.into()).prefetch(self.prefetch.into());
        if let Some(keys) = self.keys {
            let next = AtomicU64::new(0);
            consumer = consumer.order_by_key(move |_| next.fetch_add(1, Ordering::Relaxed) % keys);
        }
        let gate = match self.interface {
            Interface::Handler => consumer.handle(async move |_, cx| {
                Self::work(has_slow, cx.state().tick(1)).await;
                anyhow::Ok(())
            }),
            Interface::Batches => {
                let (size, wait) = (usize::from(self.prefetch) / 2, Duration::from_millis(5));
                consumer.concurrency(2).handle_batches(size, wait, async |batch, cx| {
                    anyhow::Ok(_ = cx.state().tick(batch.len() as u64))
                })
            }
            Interface::Stream => {
                let (gate, mut deliveries) = consumer.stream();
                tokio::spawn(async move {
                    while let Some(delivery) = deliveries.next().await {
                        delivery.context().state().tick(1);
                        delivery.ack();
                    }
                });
                gate
            }
        };
        duck.add("bench", gate);
        workload::time(duck, self.count).await
    }

    /// A task for each message, or no task where they must run one at a time.
    pub async fn plain<M, Ack>(
        self,
        messages: impl Stream<Item = anyhow::Result<M>>,
        ack: impl Fn(M) -> Ack,
    ) -> anyhow::Result<()>
    where
        Ack: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let permits = Arc::new(Semaphore::new(self.concurrency.into()));
        let mut messages = pin!(messages.take(self.count.try_into()?).enumerate());
        while let Some((number, message)) = messages.next().await {
            let (handle, ack) = (self.handle(number as u64), ack(message?));
            if self.concurrency == 1 || self.keys == Some(1) {
                handle.await;
                ack.await?;
                continue;
            }
            let permit = Arc::clone(&permits).acquire_owned().await?;
            tokio::spawn(async move {
                handle.await;
                ack.await.expect("an acknowledgement failed");
                drop(permit);
            });
        }
        Ok(permits.acquire_many(self.concurrency.into()).await.map(drop)?)
    }

    /// The plain loop's handler.
    pub async fn handle(self, number: u64) {
        if !self.telemetry {
            return Self::work(self.has_slow, number).await;
        }
        let (span, began) =
            (tracing::info_span!("message", gate = "bench", number), Instant::now());
        Self::work(self.has_slow, number).instrument(span).await;
        metrics::histogram!("handler_duration_seconds").record(began.elapsed());
        metrics::counter!("messages_total").increment(1);
    }
}
