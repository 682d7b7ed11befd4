use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Delays that double from `first` up to `longest`, each shortened by up to half at random.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after one failure.
    pub first: Duration,
    /// The most that it grows to.
    pub longest: Duration,
}

impl Backoff {
    /// The delay after this many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        // backon's jitter only adds, by up to the delay again.
        let delays = ExponentialBuilder::new()
            .with_min_delay(self.first / 2)
            .with_max_delay(self.longest / 2)
            .with_jitter()
            .without_max_times();
        delays.build().nth(failures.clamp(1, 64) as usize - 1).unwrap_or(self.longest)
    }
}
