use std::{fmt::Display, hash::Hash, time::Duration};

use lameduck::BoxError;

use crate::{Feed, LaneId};

/// A place that messages come from, and how to reach it.
///
/// The engine [opens](Self::open) a [`Session`], drives it until the shutdown, and opens another,
/// with backoff, whenever one is lost.
///
/// ```
/// use std::sync::Mutex;
/// use lameduck_consumer::*;
///
/// #[derive(Clone)]
/// struct Job(u32);
///
/// impl Message for Job {
///     fn name(&self) -> impl std::fmt::Display {
///         format!("job {}", self.0)
///     }
/// }
///
/// struct Jobs;
///
/// struct Connection {
///     lane: Lane<Job>,
///     waiting: Mutex<Vec<Job>>,
/// }
///
/// impl Source for Jobs {
///     type Message = Job;
///     type Session = Connection;
///
///     async fn open(&mut self, feed: Feed<Job>) -> Result<Connection, SourceError> {
///         let lane = feed.lane(feed.window(), Settling::OneByOne);
///         Ok(Connection { lane, waiting: Mutex::new(vec![Job(1)]) })
///     }
/// }
///
/// impl Session for Connection {
///     type Message = Job;
///
///     async fn receive(&self) -> Result<(), SourceError> {
///         while self.lane.room().await.is_some() {
///             // A real source awaits its broker here.
///             let Some(job) = self.waiting.lock().unwrap().pop() else { break };
///             self.lane.deliver([job]);
///         }
///         self.lane.feed().paused().await;
///         Ok(())
///     }
///
///     async fn settle(&self, settled: &[Settlement<Job>]) -> Result<(), SourceError> {
///         let unfinished = settled.iter().filter(|s| s.outcome == Outcome::GiveBack);
///         self.waiting.lock().unwrap().extend(unfinished.map(|s| s.message.clone()));
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let duck = lameduck::Lameduck::embedded().build()?;
/// let tracker = duck.tracker();
/// duck.add("jobs", Consumer::new(Jobs).handle(async move |_job: Job, _cx| {
///     tracker.shut_down();
///     anyhow::Ok(())
/// }));
/// assert_eq!(duck.run().await.gates[0].summary.finished, 1);
/// # Ok(()) }
/// ```
pub trait Source: Send + 'static {
    /// What handlers receive.
    type Message: Message;
    /// One connection's worth of consuming.
    type Session: Session<Message = Self::Message>;

    /// Connects, but takes no message yet: this future is dropped if the shutdown begins.
    fn open(
        &mut self,
        feed: Feed<Self::Message>,
    ) -> impl Future<Output = Result<Self::Session, SourceError>> + Send;
}

/// One connection to a broker.
///
/// The engine calls [`subscribe`](Self::subscribe); runs [`receive`](Self::receive),
/// [`settle`](Self::settle) and [`renew`](Self::renew) side by side on one task; and ends with
/// [`release`](Self::release) and [`close`](Self::close). After an error it drops the session and
/// discards the settlements of its messages, so none can touch a later connection.
pub trait Session: Send + Sync + 'static {
    /// What handlers receive.
    type Message: Message;

    /// Asks for messages. The gate is ready once this returns. The shutdown does not cancel it.
    fn subscribe(&mut self) -> impl Future<Output = Result<(), SourceError>> + Send {
        async { Ok(()) }
    }

    /// [Delivers](crate::Lane::deliver) messages until the feed is [paused](Feed::paused), then
    /// stops the flow, delivers what was already on its way, and returns.
    ///
    /// Only an error or a missed deadline drops this future, so a receive in flight is never lost.
    fn receive(&self) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// Tells the broker what became of messages: all that ended since the last call, in the order
    /// they ended. They count as owed until this returns.
    fn settle(
        &self,
        settled: &[Settlement<Self::Message>],
    ) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// How often to call [`renew`](Self::renew), where messages are leased. A third of the lease
    /// leaves room for one late renewal.
    fn renewal_interval(&self) -> Option<Duration> {
        None
    }

    /// Extends the lease on messages that are queued, running or waiting for a retry.
    fn renew(
        &self,
        held: &[Self::Message],
    ) -> impl Future<Output = Result<(), SourceError>> + Send {
        let _ = held;
        async { Ok(()) }
    }

    /// Makes the settlements certain and gives up this consumer's share to its peers. Called as
    /// soon as everything is settled, while other gates may still be draining.
    fn release(&self) -> impl Future<Output = Result<(), SourceError>> + Send {
        async { Ok(()) }
    }

    /// Lets go of whatever other work might have published through, in the close phase.
    fn close(&self) -> impl Future<Output = Result<(), SourceError>> + Send {
        async { Ok(()) }
    }
}

/// What the engine needs to know about a message. Cloning one must be cheap.
pub trait Message: Clone + Send + Sync + 'static {
    /// What an operator would look it up by, for logs and the report. Never its payload.
    fn name(&self) -> impl Display;

    /// What it costs to give this message back unhandled.
    fn handback(&self) -> Handback {
        Handback::Free
    }

    /// Messages with equal keys run one at a time, in order, unless the user chooses another order.
    fn order_key(&self) -> Option<impl Hash> {
        None::<()>
    }

    /// The sequence that [`Consumer::in_order`](crate::Consumer::in_order) keeps, where a source
    /// has several: Kafka's partition.
    fn sequence(&self) -> impl Hash {}

    /// Whether its publisher gave it a number of attempts, which the broker counts. A failure is
    /// then settled as [`Outcome::Requeue`] instead of being retried in place.
    fn has_attempt_limit(&self) -> bool {
        false
    }

    /// Told why its handler failed, for a broker that keeps the reason. It must not block.
    fn note_failure(&self, reason: &str) {
        let _ = reason;
    }
}

/// What it costs to give a message back, which decides its fate if the shutdown finds it waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handback {
    /// A peer gets it promptly, so it is skipped.
    Free,
    /// It would wait long, or come closer to a delivery limit. It is handled while there is time.
    Costly,
    /// Nobody would deliver it again. It is handled, or reported as lost.
    Impossible,
}

/// What became of one message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settlement<M> {
    /// The message.
    pub message: M,
    /// The lane that it came through.
    pub lane: LaneId,
    /// What to tell the broker.
    pub outcome: Outcome,
}

/// What to tell the broker about a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is done.
    Ack,
    /// Its handler asked for another delivery. Never given where that cannot be had: on a lane that
    /// settles [by prefix](crate::Settling::ByPrefix), or with [`Handback::Impossible`].
    Requeue,
    /// It will never succeed.
    DeadLetter,
    /// It is not done, because of the shutdown or a revoked lane. This is no failure: return it in
    /// the way that counts least against it, which may be to say nothing until `release`.
    GiveBack,
}

/// Why a session could not be opened, or ended. `?` makes any error [`Lost`](Self::Lost).
#[derive(Debug)]
pub enum SourceError {
    /// A new connection may mend it. The engine redials, unless the shutdown has begun.
    Lost(BoxError),
    /// Retrying cannot mend it: bad credentials, a missing queue. The gate fails.
    Fatal(BoxError),
}

impl SourceError {
    /// An error that retrying cannot mend.
    pub fn fatal(error: impl Into<BoxError>) -> Self {
        Self::Fatal(error.into())
    }

    /// The error, whichever kind it is.
    pub fn into_inner(self) -> BoxError {
        let (Self::Lost(error) | Self::Fatal(error)) = self;
        error
    }
}

impl<E: Into<BoxError>> From<E> for SourceError {
    fn from(error: E) -> Self {
        Self::Lost(error.into())
    }
}
