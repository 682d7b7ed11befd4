use std::{fmt, sync::Arc, time::Duration};

use async_nats::jetstream::{AckKind, consumer::PullConsumer};
use lameduck_consumer::{
    Feed, Handback, Lane, Message, Outcome, Session, Settlement, Settling, SourceError,
};
use tokio::sync::Mutex;

use super::{
    JetStreamMessage,
    message::Origin,
    pull::Pulls,
    terms::{Terms, look_up},
};

/// The wait before trying again while the consumer has no leader, or refuses pulls.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// One client's worth of pulling.
pub struct Puller {
    pub(super) origin: Arc<Origin>,
    pub(super) consumer: PullConsumer,
    pub(super) lane: Lane<JetStreamMessage>,
    /// Locked for as long as `receive` runs.
    pulls: Mutex<Pulls>,
}

impl Puller {
    pub(super) async fn new(
        origin: Arc<Origin>,
        consumer: PullConsumer,
        feed: &Feed<JetStreamMessage>,
    ) -> Result<Self, SourceError> {
        let pulls = Mutex::new(Pulls::new(&origin.link).await?);
        let lane = feed.lane(feed.window(), Settling::OneByOne);
        Ok(Self { origin, consumer, lane, pulls })
    }

    /// Waits until no pull is open. If the deadline cut `receive` short, this ends them instead, and
    /// NAKs what they brought.
    async fn end_pulls(&self) -> Result<(), SourceError> {
        let mut late = Vec::new();
        self.pulls.lock().await.end(&self.origin, |burst| late.extend(burst)).await?;
        for message in late.iter().filter(|message| message.handback() == Handback::Impossible) {
            let (gate, id) = (self.lane.feed().gate_name(), message.name().to_string());
            tracing::error!(gate, id, "lost: its last delivery came after the deadline");
        }
        let naks = late.iter().map(|message| (message.ack_subject(), AckKind::Nak(None)));
        self.send_confirmed(&Vec::from_iter(naks)).await
    }

    /// Waits a moment after a `problem`, and says whether the consumer can be reached. It fails only
    /// if the consumer is gone or changed: acknowledgements outlive connections and leaders, so a
    /// new session would only repeat what is running.
    pub(super) async fn ride_out(&self, problem: String) -> Result<bool, SourceError> {
        tracing::warn!(gate = self.lane.feed().gate_name(), problem, "JetStream is unavailable");
        tokio::time::sleep(RETRY_DELAY).await;
        let (Origin { context, terms, .. }, info) = (&*self.origin, self.consumer.cached_info());
        let found = match look_up(context, &info.stream_name, &info.name, true).await {
            Err(SourceError::Lost(_)) => return Ok(false),
            found => found?,
        };
        let now = found.cached_info();
        // A restart can move the time of creation a little.
        let is_new = (now.created - info.created).whole_seconds() != 0;
        if is_new || Terms::of(&now.config, terms.nearby)? != *terms {
            return Err("the consumer was replaced or reconfigured".into());
        }
        Ok(true)
    }

    /// Resolves if the user may not pull or acknowledge.
    pub(super) fn refusal(&self) -> impl Future<Output = String> + use<> {
        let info = self.consumer.cached_info();
        self.origin.link.refusal(format!(".{}.{}", info.stream_name, info.name))
    }
}

impl Session for Puller {
    type Message = JetStreamMessage;

    async fn receive(&self) -> Result<(), SourceError> {
        let pull = async {
            let mut pulls = self.pulls.lock().await;
            pulls.pull_until_paused(self).await?;
            pulls.end(&self.origin, |burst| self.lane.deliver(burst)).await
        };
        tokio::select! {
            biased;
            refusal = self.refusal() => Err(SourceError::fatal(refusal)),
            pulled = pull => pulled,
        }
    }

    async fn settle(&self, settled: &[Settlement<JetStreamMessage>]) -> Result<(), SourceError> {
        let acks = |given_back: bool| {
            let chosen = settled.iter().filter(|s| (s.outcome == Outcome::GiveBack) == given_back);
            Vec::from_iter(chosen.map(|settled| {
                let kind = match settled.outcome {
                    Outcome::Ack => AckKind::Ack,
                    Outcome::DeadLetter => AckKind::Term,
                    Outcome::Requeue | Outcome::GiveBack => AckKind::Nak(None),
                };
                (settled.message.ack_subject(), kind)
            }))
        };
        self.send_confirmed(&acks(false)).await?;
        let naks = acks(true);
        if !naks.is_empty() {
            // An open pull of ours would get them straight back, and spend their deliveries.
            self.end_pulls().await?;
            self.send_confirmed(&naks).await?;
        }
        Ok(())
    }

    fn renewal_interval(&self) -> Option<Duration> {
        Some(self.origin.terms.lease / 3)
    }

    async fn renew(&self, held: &[JetStreamMessage]) -> Result<(), SourceError> {
        let progress = held.iter().map(|message| (message.ack_subject(), AckKind::Progress));
        self.send(&Vec::from_iter(progress)).await
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.end_pulls().await
    }

    async fn close(&self) -> Result<(), SourceError> {
        self.origin.link.flush().await
    }
}

impl fmt::Debug for Puller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consumer = &self.consumer.cached_info().name;
        f.debug_struct("Puller").field("consumer", consumer).finish_non_exhaustive()
    }
}
