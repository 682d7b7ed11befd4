use std::{collections::BTreeMap, time::Duration};

use lameduck::{BoxError, CancellationToken, ShuttingDown};
use lameduck_consumer::{Consumer, ConsumerGate, Source};
use tokio::sync::watch;

/// Longer than any stage, so that only the shutdown ends it.
const BACKOFF: Duration = Duration::from_secs(3_600);

/// The handler of a consumer under test. The suite decides how each call ends.
#[derive(Clone, Debug)]
pub struct Work {
    pub(super) script: Script,
    pub(super) journal: watch::Sender<Journal>,
    /// Lets the handlers that wait go on.
    pub(super) release: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Script {
    Finish,
    FinishOnRelease,
    /// Stops at a checkpoint.
    LeaveOnRelease,
    Fail,
    Hang,
}

#[derive(Debug, Default)]
pub(super) struct Journal {
    pub(super) starts: u64,
    pub(super) finishes: u64,
    /// How often each message was finished.
    pub(super) done: BTreeMap<u64, u32>,
}

impl Work {
    /// How many calls may run at a time. A gate may hold a few more messages, or run fewer.
    pub const CONCURRENCY: usize = 4;

    /// Handles the message with this id. Acknowledge it only after `Ok`.
    ///
    /// This is for a gate of your own, which must also drop the future at the deadline.
    pub async fn run(&self, id: u64) -> Result<(), BoxError> {
        self.journal.send_modify(|journal| journal.starts += 1);
        match self.script {
            Script::Finish => {}
            Script::FinishOnRelease => self.release.cancelled().await,
            Script::LeaveOnRelease => {
                self.release.cancelled().await;
                return Err(ShuttingDown.into());
            }
            Script::Fail => return Err("the conformance suite fails this message".into()),
            Script::Hang => std::future::pending().await,
        }
        self.journal.send_modify(|journal| {
            journal.finishes += 1;
            *journal.done.entry(id).or_default() += 1;
        });
        Ok(())
    }

    /// The gate for a source. `id` reads back what [`publish`](super::Fixture::publish) put in a
    /// message.
    pub fn consume<S: Source>(self, source: S, id: fn(&S::Message) -> u64) -> ConsumerGate<S> {
        let consumer = Consumer::new(source).concurrency(Self::CONCURRENCY);
        let consumer = consumer.backoff(BACKOFF, BACKOFF).state(self);
        consumer.handle(async move |message, cx| cx.state().run(id(&message)).await)
    }
}
