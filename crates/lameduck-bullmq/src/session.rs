//! The official worker, with the engine as its processor.
//!
//! Only its own loop re-arms job schedulers, applies a job's backoff and recovers stalled jobs, so
//! it fetches, renews and finishes. Its processor hands each job to the engine and awaits the answer.

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bullmq::{
    Error, QueueKeys, Worker, WorkerOptions, redis_connection::RedisConnection, worker::ProcessorFn,
};
use futures_util::FutureExt;
use lameduck_consumer::{Feed, Lane, Session, Settlement, Settling, SourceError};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::JoinSet,
};

use crate::{Job, job::GIVE_BACK, markers::Markers, outage::Outage};

/// The connection may have closed unnoticed under a job that ran this long.
const LONG_JOB: Duration = Duration::from_secs(1);

/// One official worker's time at work. It redials by itself, unless it is stuck.
pub struct Shift {
    pub(crate) worker: Worker,
    /// Every task of the worker's that can touch a job holds the processor.
    pub(crate) processor: Weak<dyn Send + Sync>,
    pub(crate) markers: Markers,
    pub(crate) waking: std::sync::Mutex<JoinSet<()>>,
    pub(crate) owed_endings: AtomicBool,
    /// Bounded by the worker's concurrency.
    arrivals: Mutex<mpsc::UnboundedReceiver<Job>>,
    lane: Lane<Job>,
    window: usize,
    in_engine: AtomicUsize,
}

impl Shift {
    pub(crate) async fn connect(
        name: &str,
        options: WorkerOptions,
        feed: Feed<Job>,
    ) -> Result<Self, Error> {
        let (arrive, arrivals) = mpsc::unbounded_channel();
        let lock_duration = options.lock_duration;
        let processor = Arc::new(move |job, _| {
            let ((answer, answered), began) = (oneshot::channel(), Instant::now());
            // After the pause this fails, which drops the job and so gives it back.
            let _ = arrive.send(Job::new(job, answer));
            let process = async move {
                let Ok((job, answer)) = answered.await else { return GIVE_BACK };
                // The worker sends an ending only once, so another command must find that out.
                if let Some(token) = job.token().filter(|_| began.elapsed() > LONG_JOB) {
                    let _ = job.extend_lock(token, lock_duration).await;
                }
                answer
            };
            process.boxed()
        });
        let watched = Arc::downgrade(&processor);
        let processor: ProcessorFn = processor;

        let (window, keys) = (options.concurrency, QueueKeys::new(name, Some(&options.prefix)));
        let (worker, redis) = tokio::try_join!(
            Worker::with_options(name, processor, options.clone()),
            RedisConnection::new_managed_only(&options.connection),
        )?;
        let (lane, arrivals) = (feed.lane(window, Settling::OneByOne), arrivals.into());
        Ok(Self {
            worker,
            processor: watched,
            markers: Markers { redis, key: keys.marker() },
            waking: JoinSet::new().into(),
            lane,
            owed_endings: false.into(),
            arrivals,
            window,
            in_engine: 0.into(),
        })
    }

    fn deliver(&self, jobs: &mut Vec<Job>) {
        self.in_engine.fetch_add(jobs.len(), Relaxed);
        self.lane.deliver(jobs.drain(..));
    }

    /// Jobs that are retried in place widen the lane, and the worker has to fetch for that room.
    fn follow_the_lane(&self) {
        self.worker.set_concurrency(match self.lane.room_now() {
            0 => self.window,
            room => self.in_engine.load(Relaxed) + room,
        });
    }
}

impl Session for Shift {
    type Message = Job;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        Ok(self.worker.run().await?)
    }

    async fn receive(&self) -> Result<(), SourceError> {
        let (mut arrivals, mut jobs) = (self.arrivals.lock().await, Vec::new());
        let mut paused = std::pin::pin!(self.lane.feed().paused());
        let (mut keep_alive, mut outage) =
            (std::pin::pin!(self.markers.keep_alive()), Outage::default());
        loop {
            let is_full = self.in_engine.load(Relaxed) >= self.worker.concurrency();
            tokio::select! {
                biased;
                () = &mut paused => break,
                _ = arrivals.recv_many(&mut jobs, usize::MAX) => self.deliver(&mut jobs),
                Some(_) = self.lane.room(), if is_full => {}
                event = self.worker.next_event() => {
                    outage.note(event)?;
                    continue;
                }
                never = &mut keep_alive => never,
            }
            self.follow_the_lane();
        }

        arrivals.close();
        while let Ok(job) = arrivals.try_recv() {
            jobs.push(job);
        }
        self.deliver(&mut jobs);
        self.stop_fetching().await;
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Job>]) -> Result<(), SourceError> {
        self.in_engine.fetch_sub(settled.len(), Relaxed);
        settled.iter().for_each(|settled| settled.message.settle(settled.outcome));
        Ok(())
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.await_the_worker().await
    }
}

impl fmt::Debug for Shift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shift").field("worker", &self.worker.id()).finish_non_exhaustive()
    }
}
