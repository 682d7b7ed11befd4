//! Stopping the official worker without waiting out its blocking read, and without cutting a fetch.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bullmq::worker::WorkerEvent;
use futures_util::FutureExt;
use lameduck::lock;
use lameduck_consumer::SourceError;
use tokio::time::sleep;

use crate::{markers::WAKE_INTERVAL, session::Shift};

/// The worker usually ends within this many round trips. Later ones wait for the timer.
const EAGER_ROUNDS: u32 = 8;
const MOST_MARKERS: usize = 64;

impl Shift {
    pub(crate) async fn stop_fetching(&self) {
        // `pause` naps for 100 ms at a time, and `close` polls as slowly. The first step of `close`
        // is all that is needed: the loop ends at its next turn, and locks are still renewed.
        let _ = self.worker.close(u32::MAX.into()).now_or_never();
        lock(&self.waking).spawn(self.markers.clone().keep_waking());
        // From here on an error event is about an ending, unless there are no jobs.
        while self.next_event_now().is_some() {}
        self.owed_endings.store(self.worker.active_count().await > 0, Relaxed);
    }

    /// Adds markers until the worker's turn has come and its tasks have ended. By then Redis has
    /// answered every fetch and every ending.
    pub(crate) async fn await_the_worker(&self) -> Result<(), SourceError> {
        lock(&self.waking).abort_all();
        let (mut round, mut markers) = (0_u32, 1);
        loop {
            // The one left is the worker's own. Read first, so that a last marker follows its end:
            // the worker may have taken a peer's, and a prioritized job goes back without one.
            let has_ended = self.processor.strong_count() <= 1;
            let answered = self.markers.wake(markers).await;
            if has_ended || (!answered && self.worker.active_count().await == 0) {
                return self.check_endings();
            }
            (round, markers) = (round + 1, (2 * markers).min(MOST_MARKERS));
            if let late @ 1.. = round.saturating_sub(EAGER_ROUNDS) {
                sleep(Duration::from_millis(late.into()).min(WAKE_INTERVAL)).await;
            }
        }
    }

    fn check_endings(&self) -> Result<(), SourceError> {
        while let Some(event) = self.next_event_now() {
            if let WorkerEvent::Error(error) = event
                && self.owed_endings.load(Relaxed)
            {
                return Err(format!("a job's ending may not be recorded: {error}").into());
            }
        }
        Ok(())
    }

    fn next_event_now(&self) -> Option<WorkerEvent> {
        // Tokio's budget would make a long queue of events look empty.
        tokio::task::unconstrained(self.worker.next_event()).now_or_never().flatten()
    }
}
