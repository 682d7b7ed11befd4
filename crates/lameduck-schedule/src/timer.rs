//! The source that feeds ticks to the consumer engine.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use lameduck::BoxError;
use lameduck_consumer::{Feed, Lane, Session, Settlement, Settling, Source, SourceError};
use tokio::time::{Instant, sleep};

use crate::{Missed, Tick, rule::Rule};

/// Tokio's timers do not follow the wall clock when it is set, or the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(crate) type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// The settings that decide when ticks come.
#[derive(Clone)]
pub struct Timetable {
    /// An error waits here for the start-up.
    pub(crate) rule: Result<Rule, String>,
    pub(crate) missed: Missed,
    pub(crate) at_start: bool,
    pub(crate) clock: Clock,
}

/// A timetable that is running.
pub struct Timer {
    rule: Rule,
    missed: Missed,
    at_start: bool,
    clock: Clock,
    origin: Timestamp,
    lane: Lane<Tick>,
}

impl Source for Timetable {
    type Message = Tick;
    type Session = Timer;

    async fn open(&mut self, feed: Feed<Tick>) -> Result<Timer, SourceError> {
        let (rule, origin) = (self.rule.clone().map_err(SourceError::fatal)?, (self.clock)());
        rule.check_occurs(origin).map_err(SourceError::Fatal)?;
        let began = Instant::now();
        let clock: Clock = match rule {
            Rule::Every(_) => Arc::new(move || origin + began.elapsed()),
            Rule::Cron(..) => Arc::clone(&self.clock),
        };
        // No tick waits in the engine: one that finds no free slot is missed.
        let lane = feed.lane(feed.capacity(), Settling::OneByOne);
        Ok(Timer { rule, missed: self.missed, at_start: self.at_start, clock, origin, lane })
    }
}

impl Timer {
    async fn tick(&self) -> Result<(), BoxError> {
        if self.at_start {
            self.deliver(self.origin);
        }
        // Only ever moves forward, so that a clock that is set back repeats nothing.
        let mut covered = self.origin;
        while self.lane.room().await.is_some()
            && let Some(due) = self.rule.first_after(covered, self.origin)?
        {
            let now = (self.clock)();
            covered = if due >= now || self.missed == Missed::RunAll { due } else { now };
            if due < now && self.missed == Missed::Skip {
                let gate = self.lane.feed().gate_name();
                tracing::warn!(gate, since = %due, "skipping the ticks that were missed");
                continue;
            }
            self.sleep_until(due).await;
            self.deliver(due);
        }
        Ok(())
    }

    async fn sleep_until(&self, due: Timestamp) {
        while let Ok(left) = Duration::try_from((self.clock)().duration_until(due))
            && !left.is_zero()
        {
            sleep(left.min(LONGEST_SLEEP)).await;
        }
    }

    fn deliver(&self, due: Timestamp) {
        self.lane.deliver([Tick(due.to_zoned_datetime(self.rule.zone()))]);
    }
}

impl Session for Timer {
    type Message = Tick;

    async fn receive(&self) -> Result<(), SourceError> {
        tokio::select! {
            biased;
            () = self.lane.feed().paused() => Ok(()),
            // An expression with a year can run out, which is no reason to stop the process.
            Err(error) = self.tick() => Err(SourceError::Fatal(error)),
        }
    }

    async fn settle(&self, _: &[Settlement<Tick>]) -> Result<(), SourceError> {
        Ok(())
    }
}

impl fmt::Debug for Timetable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timetable").field("rule", &self.rule).finish_non_exhaustive()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("rule", &self.rule).finish_non_exhaustive()
    }
}
