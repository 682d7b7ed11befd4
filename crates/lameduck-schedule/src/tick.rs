use std::fmt::Display;

use jiff::ZonedDateTime;

/// One occasion for a job to run.
#[derive(Clone, Debug)]
pub struct Tick(pub(crate) ZonedDateTime);

impl Tick {
    /// When it fell due, in the schedule's time zone. An interval's zone is UTC.
    ///
    /// Every process sees the same times on a cron schedule, so this makes a good idempotency key.
    pub fn due(&self) -> &ZonedDateTime {
        &self.0
    }
}

impl lameduck_consumer::Message for Tick {
    fn name(&self) -> impl Display {
        format!("the run due at {}", self.0)
    }
}
