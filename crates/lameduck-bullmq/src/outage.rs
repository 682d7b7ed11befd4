//! The official worker redials only a socket that has closed. A half-open one, a primary that has
//! become a replica or a refused password leave it failing for ever.

use std::time::Duration;

use bullmq::worker::WorkerEvent;
use lameduck_consumer::SourceError;
use tokio::time::Instant;

/// How long the official worker waits for a connection or an answer.
pub(crate) const WORKER_TIMEOUT: Duration = Duration::from_secs(10);
/// Errors further apart than this are no outage.
const LONGEST_GAP: Duration = WORKER_TIMEOUT.saturating_add(Duration::from_secs(2));
const LONGEST_OUTAGE: Duration = Duration::from_secs(15);

/// The first and the latest of a run of errors.
#[derive(Default)]
pub(crate) struct Outage(Option<(Instant, Instant)>);

impl Outage {
    /// Fails once the worker has had nothing but errors for so long that it should be replaced.
    pub(crate) fn note(&mut self, event: Option<WorkerEvent>) -> Result<(), SourceError> {
        let run = self.0.take();
        let Some(WorkerEvent::Error(error)) = event else { return Ok(()) };
        let now = Instant::now();
        let run = run.filter(|&(_, latest)| now - latest <= LONGEST_GAP);
        let first = run.map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        if now - first > LONGEST_OUTAGE { Err(error.into()) } else { Ok(()) }
    }
}
