//! How quick handlers are, which decides when a worker yields and how many workers are called.

use std::time::{Duration, Instant};

/// Handlers that one worker runs back to back. It reads the clock once for each.
pub(crate) struct Streak {
    began: Instant,
    latest: Instant,
}

impl Streak {
    /// After this long, the worker reports what it has done and yields.
    const LONGEST: Duration = Duration::from_micros(200);

    pub(crate) fn begin() -> Self {
        let now = Instant::now();
        Self { began: now, latest: now }
    }

    /// How long the handler that has just ended took.
    pub(crate) fn lap(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.latest, Instant::now());
        self.latest - before
    }

    pub(crate) fn is_short(&self) -> bool {
        self.latest < self.began + Self::LONGEST
    }
}

/// A moving average of how long a consumer's handlers take.
pub(crate) struct Pace {
    nanos: u64,
    threads: usize,
}

impl Pace {
    /// For less work than this, waking one more thread and sharing the lock with it do not pay.
    const SHARE_NANOS: u64 = 40_000;
    /// Where it begins, and the most that one handler counts for.
    const SLOW_NANOS: u64 = 1_000_000;
    const WEIGHT: u64 = 64;

    pub(crate) fn on(threads: usize) -> Self {
        Self { nanos: Self::SLOW_NANOS, threads }
    }

    pub(crate) fn note(&mut self, took: Duration) {
        let nanos = took.as_nanos().min(Self::SLOW_NANOS.into()) as u64;
        self.nanos = (self.nanos * (Self::WEIGHT - 1) + nanos) / Self::WEIGHT;
    }

    /// How many workers to call for this many jobs: at most enough to reach every thread. Each calls
    /// more when its handler has to wait or its streak is over, so a burst costs few wake-ups.
    pub(crate) fn calls_for(&self, jobs: usize) -> usize {
        let shares = self.nanos.saturating_mul(jobs as u64) / Self::SHARE_NANOS;
        jobs.min(1 + shares.min(self.threads as u64) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_are_called_in_proportion_to_the_work() {
        let mut pace = Pace::on(8);
        let mut calls_after = |count, micros| {
            (0..count).for_each(|_| pace.note(Duration::from_micros(micros)));
            pace.calls_for(24)
        };
        assert_eq!(calls_after(100, 1), 9);
        assert_eq!(calls_after(1_000, 1), 1);
        assert_eq!(calls_after(1, 5_000), 9);
        assert_eq!(calls_after(1_000, 6), 4);
        assert_eq!((pace.calls_for(0), pace.calls_for(10_000)), (0, 9));
    }
}
