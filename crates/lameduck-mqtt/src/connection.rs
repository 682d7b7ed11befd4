//! One connection, as the engine drives it.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use lameduck::lock;
use lameduck_consumer::{Lane, Outcome, Session, Settlement, SourceError};
use rumqttc::QoS;
use tokio_util::task::AbortOnDropHandle;

use crate::{Message, Publisher, link::Link, wire::Events};

/// One connection's worth of consuming.
pub struct Connection {
    pub(crate) link: Arc<Link>,
    pub(crate) lane: Arc<Lane<Message>>,
    pub(crate) filters: Vec<String>,
    pub(crate) qos: QoS,
    pub(crate) publisher: Publisher,
    pub(crate) unstarted: Mutex<Option<Events>>,
    /// On a task of its own, because publishing outlives `receive`.
    pub(crate) event_loop: Option<AbortOnDropHandle<()>>,
}

impl Connection {
    async fn stop_the_flow(&self) -> Result<(), SourceError> {
        // Unsubscribing would lose whatever is published until the successor is up.
        if !self.link.state.borrow().inbox.kept_by_broker {
            self.link.unsubscribe(&self.filters).await?;
            self.link.collect_what_is_owed(&self.lane, self.qos).await?;
        }
        Ok(())
    }
}

/// Closes the inbox however `receive` ends, since the engine takes nothing afterwards.
struct Intake<'a>(&'a Link);

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        self.0.quietly(|state| state.inbox.closed = true);
    }
}

impl Session for Connection {
    type Message = Message;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        let events = lock(&self.unstarted).take().ok_or("already subscribed")?;
        let (link, lane) = (Arc::clone(&self.link), Arc::clone(&self.lane));
        let publisher = self.publisher.clone();
        link.client.subscribe(&self.filters, self.qos)?;
        let event_loop = tokio::spawn(async move { link.run(events, &lane, &publisher).await });
        self.event_loop = Some(AbortOnDropHandle::new(event_loop));

        self.link.until(|state| state.refusals.is_some()).await?;
        let state = self.link.state.borrow();
        let mut answers = self.filters.iter().zip(state.refusals.iter().flatten());
        let refused = answers.find_map(|(filter, why)| Some((filter, why.as_ref()?)));
        refused.map_or(Ok(()), |(filter, why)| {
            Err(SourceError::fatal(format!("subscribing to {filter:?}: {why}")))
        })
    }

    async fn receive(&self) -> Result<(), SourceError> {
        let _intake = Intake(&self.link);
        let drain = async {
            self.lane.feed().paused().await;
            self.stop_the_flow().await
        };
        tokio::select! {
            biased;
            error = self.link.failed() => Err(error),
            drained = drain => drained,
        }
    }

    async fn settle(&self, settled: &[Settlement<Message>]) -> Result<(), SourceError> {
        for dead in settled.iter().filter(|settled| settled.outcome == Outcome::DeadLetter) {
            let (gate, id) =
                (self.lane.feed().gate_name(), lameduck_consumer::Message::name(&dead.message));
            tracing::warn!(gate, %id, "discarded, since MQTT has no dead letters");
        }
        Ok(self.link.quietly(|state| {
            settled.iter().for_each(|s| state.inbox.settle(&s.message, s.outcome));
            let mut acks = std::iter::from_fn(|| state.inbox.next_ack());
            acks.try_for_each(|(qos, id)| self.link.client.ack(qos, id))
        })?)
    }

    async fn release(&self) -> Result<(), SourceError> {
        if self.link.state.borrow().inbox.unconfirmed {
            self.link.round_trip().await?;
        }
        Ok(())
    }

    async fn close(&self) -> Result<(), SourceError> {
        Ok(self.link.disconnect().await?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.end("the connection was closed".into());
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("filters", &self.filters).finish_non_exhaustive()
    }
}
