//! Waking idle workers.
//!
//! They block on the queue's marker, and each marker wakes the one that has waited longest. One that
//! is woken for nothing looks once and blocks again.

use std::time::Duration;

use bullmq::{Error, redis_connection::RedisConnection};
use futures_util::TryFutureExt;
use tokio::time::{sleep, timeout};

/// The longest that a peer waits for a job whose marker a leaving worker took.
pub(crate) const WAKE_INTERVAL: Duration = Duration::from_millis(50);
/// After this long without an answer, Redis is taken to be gone.
const GONE_AFTER: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Markers {
    /// The official worker does not lend its own.
    pub(crate) redis: RedisConnection,
    pub(crate) key: String,
}

impl Markers {
    /// Wakes up to `workers` idle workers, and says whether Redis answered.
    pub(crate) async fn wake(&self, workers: usize) -> bool {
        // A connection that broke while it was idle fails once, and is then redialled.
        let add = self.add(workers).or_else(|_| self.add(workers));
        matches!(timeout(GONE_AFTER, add).await, Ok(Ok(())))
    }

    /// For as long as a worker drains: its last blocking read takes a marker and fetches nothing.
    pub(crate) async fn keep_waking(self) {
        loop {
            // That read, and a peer.
            self.wake(2).await;
            sleep(WAKE_INTERVAL).await;
        }
    }

    /// For as long as a worker runs, so that nothing on the way drops this connection as idle.
    pub(crate) async fn keep_alive<Never>(&self) -> Never {
        loop {
            sleep(KEEP_ALIVE).await;
            self.wake(1).await;
        }
    }

    async fn add(&self, count: usize) -> Result<(), Error> {
        let mut markers = redis::pipe();
        for _ in 0..count {
            markers.cmd("ZADD").arg(&self.key).arg(0).arg("0");
        }
        self.redis.pipe::<redis::Value>(&markers).await.map(drop)
    }
}
