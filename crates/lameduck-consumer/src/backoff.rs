use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::options::{LONGEST, within};

/// Delays that double from `first` up to `longest`, each shortened by up to half at random.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after one failure.
    pub first: Duration,
    /// The most that it grows to.
    pub longest: Duration,
}

impl Backoff {
    /// Between tries to reach a broker or a database.
    pub const REDIAL: Self =
        Self { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
    /// The default between tries of a message or a row that failed.
    pub const RETRY: Self =
        Self { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

    /// Checks that both delays are in range, and names the one that is not.
    pub fn check(&self) -> Result<(), String> {
        within("the first backoff", self.first, Duration::from_millis(1), LONGEST)?;
        within("the longest backoff", self.longest, self.first, LONGEST)
    }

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
