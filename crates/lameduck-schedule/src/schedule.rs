use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lameduck::BoxError;
use lameduck_consumer::{Consumer, ConsumerGate, Context};

use crate::{Tick, rule::Rule, timer::Timetable};

/// A [`Schedule`] that is ready for [`Lameduck::add`](lameduck::Lameduck::add).
pub type ScheduleGate = ConsumerGate<Timetable>;

/// When a job runs. End with [`handle`](Self::handle).
///
/// A bad expression, zone or interval fails the gate at start-up, by name.
///
/// ```
/// use std::{sync::atomic::*, time::Duration};
/// use lameduck_schedule::Schedule;
///
/// let gate = Schedule::every(Duration::from_secs(60))
///     .at_start()
///     .timeout(Duration::from_secs(20))
///     .state(AtomicU64::new(0))
///     .handle(async |_tick, cx| {
///         cx.state().fetch_add(1, Ordering::Relaxed);
///         anyhow::Ok(())
///     });
/// ```
#[derive(Debug)]
#[must_use]
pub struct Schedule<S = ()> {
    timetable: Timetable,
    concurrency: usize,
    timeout: Option<Duration>,
    state: S,
}

/// What becomes of ticks that fall due while an earlier run is still going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missed {
    /// They are dropped, with a warning in the log.
    #[default]
    Skip,
    /// One run makes up for all of them, as soon as it can.
    RunOnce,
    /// Each gets its run, back to back.
    RunAll,
}

impl Schedule {
    /// Ticks once in each `period`, counted from the start-up, however long the runs take.
    pub fn every(period: Duration) -> Self {
        Self::new(Rule::every(period))
    }

    /// Ticks when the wall clock in `zone`, an IANA name such as `Europe/Berlin` or `UTC`, matches
    /// `expression`: cron's five fields, six with seconds first, or a nickname such as `@daily`.
    ///
    /// A fixed time that daylight saving repeats runs once. One that it skips runs at the first
    /// instant after the gap.
    pub fn cron(expression: impl AsRef<str>, zone: impl AsRef<str>) -> Self {
        Self::new(Rule::cron(expression.as_ref(), zone.as_ref()))
    }

    fn new(rule: Result<Rule, String>) -> Self {
        let clock = Arc::new(Timestamp::now);
        let timetable = Timetable { rule, missed: Missed::default(), at_start: false, clock };
        Self { timetable, concurrency: 1, timeout: None, state: () }
    }

    /// Shares `state` with every run, through [`Context::state`].
    pub fn state<S>(self, state: S) -> Schedule<S> {
        let Self { timetable, concurrency, timeout, .. } = self;
        Schedule { timetable, concurrency, timeout, state }
    }
}

impl<S: Send + Sync + 'static> Schedule<S> {
    /// Also runs once at start-up: for a job that resumes what the last process left, or whose
    /// interval is longer than the time between deploys.
    pub fn at_start(mut self) -> Self {
        self.timetable.at_start = true;
        self
    }

    /// How many runs may overlap. The default is 1.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: runs, ..self }
    }

    /// What becomes of ticks that find no room to run. By default they are skipped.
    pub fn missed(mut self, missed: Missed) -> Self {
        self.timetable.missed = missed;
        self
    }

    /// Cancels a run that takes longer than this, and logs it as failed. By default there is no
    /// limit.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Replaces the system's wall clock, so that a cron schedule can be tested in paused time.
    ///
    /// ```
    /// use lameduck_schedule::{Schedule, jiff::Timestamp};
    ///
    /// let origin: Timestamp = "2030-03-31T00:00Z".parse()?;
    /// let began = tokio::time::Instant::now();
    /// let schedule = Schedule::cron("@daily", "UTC").clock(move || origin + began.elapsed());
    /// # anyhow::Ok(())
    /// ```
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.timetable.clock = Arc::new(now);
        self
    }

    /// Calls `job`, an async function or either form of closure, for each tick.
    ///
    /// An error or a panic is logged, and the schedule goes on with its next tick. The error from
    /// [`Context::checkpoint`] is no failure.
    pub fn handle<F, Running, E>(self, job: F) -> ScheduleGate
    where
        F: FnOnce(Tick, Context<S>) -> Running + Clone + Send + 'static,
        Running: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let consumer = Consumer::new(self.timetable).state(self.state);
        let consumer = consumer.concurrency(self.concurrency).max_attempts(1);
        match self.timeout {
            Some(limit) => consumer.timeout(limit).handle(job),
            None => consumer.handle(job),
        }
    }
}
