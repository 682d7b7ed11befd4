//! The promises of a shutdown, as tests that any consumer adapter can run.
//!
//! Describe how to reach a fresh queue in a [`Fixture`], and [`check`] it. The suite begins the
//! shutdown at each [`Stage`] of a delivery, starts a successor, and counts what was lost, repeated
//! or cut. One consumer runs at a time.
//!
//! ```
//! use std::ops::Range;
//! use lameduck::{BoxError, ShutdownGate};
//! use lameduck_test::{MemoryQueue, conformance::*};
//!
//! struct Jobs(MemoryQueue<u64>);
//!
//! impl Fixture for Jobs {
//!     fn gate(&self, work: Work) -> impl ShutdownGate {
//!         work.consume(self.0.clone(), |job| **job)
//!     }
//!
//!     async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError> {
//!         ids.for_each(|id| self.0.push(id));
//!         Ok(())
//!     }
//!
//!     async fn leftovers(&self) -> Result<u64, BoxError> {
//!         Ok((self.0.waiting().len() + self.0.dead_lettered().len()) as u64)
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Failures> {
//! check(async || Ok::<_, BoxError>(Jobs(MemoryQueue::new()))).await
//! # }
//! ```

mod service;
mod stages;
mod trial;
mod work;

use std::{error::Error, fmt, ops::Range, time::Duration};

use futures_util::future::join_all;
use lameduck::{BoxError, ShutdownGate};
pub use stages::Stage;
pub use work::Work;

use self::trial::Trial;

/// How long the suite waits for anything. A lease must be longer, or it hides a stranded message.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A fresh, empty queue, and the adapter that consumes from it.
///
/// Several bugs never show on bare loopback, so put a few milliseconds of delay before the broker.
#[expect(async_fn_in_trait, reason = "the suite never sends these futures to another thread")]
pub trait Fixture {
    /// A new consumer that runs `work` for each message. For a
    /// [`Source`](lameduck_consumer::Source), that is [`Work::consume`].
    fn gate(&self, work: Work) -> impl ShutdownGate;

    /// Publishes a message for each id, and returns once the broker has them. A consumer has
    /// started before the first call.
    async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError>;

    /// How many messages the broker still has, waiting, leased or dead-lettered. It is called once,
    /// when all are done and no consumer runs.
    async fn leftovers(&self) -> Result<u64, BoxError>;

    /// Whether a successor gets what a consumer did not finish. If not, all that was published
    /// before the shutdown must be finished or reported as lost.
    fn redelivers(&self) -> bool {
        true
    }
}

/// Runs every stage, side by side, each on a fixture of its own.
pub async fn check<F: Fixture, E: Into<BoxError>>(
    fixture: impl AsyncFn() -> Result<F, E>,
) -> Result<(), Failures> {
    let run = async |stage: Stage| {
        let trial = async { Trial::new(fixture().await.map_err(Into::into)?).run(stage).await };
        trial.await.err().map(|error: BoxError| (stage, error.to_string()))
    };
    let failures = Vec::from_iter(join_all(Stage::ALL.map(run)).await.into_iter().flatten());
    if failures.is_empty() { Ok(()) } else { Err(Failures(failures)) }
}

/// The stages at which a promise was broken. It prints a line for each.
pub struct Failures(Vec<(Stage, String)>);

impl Failures {
    /// What went wrong at this stage, if anything.
    pub fn at(&self, stage: Stage) -> Option<&str> {
        self.0.iter().find(|(failed, _)| *failed == stage).map(|(_, problem)| problem.as_str())
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the adapter does not conform")?;
        self.0.iter().try_for_each(|(stage, problem)| write!(f, "\n  {stage:?}: {problem}"))
    }
}

/// The same as `Display`, since this is what a failed test prints.
impl fmt::Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for Failures {}

async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> Result<T, BoxError> {
    let gave_up = |_| format!("gave up waiting for {what}").into();
    tokio::time::timeout(PATIENCE, future).await.map_err(gave_up)
}

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Result<(), BoxError> {
    if holds { Ok(()) } else { Err(problem().into()) }
}
