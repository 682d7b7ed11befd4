//! Pub/sub.

use std::{fmt, sync::Mutex};

use futures_util::StreamExt;
use lameduck::lock;
use lameduck_consumer::{Broadcast, Feed, Session, Settlement, Source, SourceError};
use redis::{
    Client, Value,
    aio::{PubSubSink, PubSubStream},
};

use crate::{
    Message,
    dial::{PING_INTERVAL, Server, patiently},
};

/// A pub/sub channel, and how to reach it. Give it to [`Consumer::new`](crate::Consumer::new).
///
/// Redis delivers a message once at most, so all that has arrived is handled, and what the deadline
/// cuts is reported as lost.
///
/// ```
/// use lameduck_redis::{Channel, Consumer};
///
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// let changes = Channel::connect("redis://localhost", "cache.*").pattern();
/// duck.add("changes", Consumer::new(changes).handle(async |change, _cx| {
///     println!("{} changed", change.channel());
///     anyhow::Ok(())
/// }));
/// # anyhow::Ok(())
/// ```
#[must_use]
pub struct Channel {
    server: Server,
    name: String,
    is_pattern: bool,
}

impl Channel {
    /// Subscribes on a connection of its own, which is redialled whenever it is lost.
    pub fn connect(url: impl AsRef<str>, name: impl Into<String>) -> Self {
        Self { server: Server::at(url.as_ref()), name: name.into(), is_pattern: false }
    }

    /// Like [`connect`](Self::connect), with connections from your client: the place for TLS
    /// settings.
    pub fn connect_with(client: Client, name: impl Into<String>) -> Self {
        Self { server: Server::of(client), name: name.into(), is_pattern: false }
    }

    /// Takes the name for a glob pattern, as `PSUBSCRIBE` does.
    pub fn pattern(self) -> Self {
        Self { is_pattern: true, ..self }
    }
}

impl Source for Channel {
    type Message = Message;
    type Session = Subscription;

    async fn open(&mut self, feed: Feed<Message>) -> Result<Subscription, SourceError> {
        let (sink, messages) = self.server.pubsub().await?.split();
        let (name, is_pattern) = (self.name.clone(), self.is_pattern);
        Ok(Subscription { sink, messages: Some(messages).into(), name, is_pattern, feed })
    }
}

/// One connection's worth of listening.
pub struct Subscription {
    sink: PubSubSink,
    messages: Mutex<Option<PubSubStream>>,
    name: String,
    is_pattern: bool,
    feed: Feed<Message>,
}

impl Subscription {
    /// Redis confirms the unsubscribe behind the last message that it sends.
    async fn unsubscribe_when_paused(&self) -> Result<(), SourceError> {
        let mut sink = self.sink.clone();
        tokio::select! {
            () = self.feed.paused() => {}
            silence = keep_pinging(&mut sink) => return Err(silence),
        }
        if self.is_pattern {
            patiently(sink.punsubscribe(&self.name)).await
        } else {
            patiently(sink.unsubscribe(&self.name)).await
        }
    }
}

async fn keep_pinging(sink: &mut PubSubSink) -> SourceError {
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        // A user who may not ping gets an answer all the same.
        if let Err(lost @ SourceError::Lost(_)) = patiently(sink.ping::<Value>()).await {
            return lost;
        }
    }
}

impl Session for Subscription {
    type Message = Message;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        if self.is_pattern {
            patiently(self.sink.psubscribe(&self.name)).await
        } else {
            patiently(self.sink.subscribe(&self.name)).await
        }
    }

    async fn receive(&self) -> Result<(), SourceError> {
        let messages = lock(&self.messages).take().ok_or("not subscribed")?.map(Message::new);
        let intake = Broadcast::new(&self.feed);
        let unsubscribed = intake.take_until(messages, self.unsubscribe_when_paused()).await;
        unsubscribed.ok_or("the connection to Redis was lost")?
    }

    async fn settle(&self, _: &[Settlement<Message>]) -> Result<(), SourceError> {
        Ok(())
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("name", &self.name).finish_non_exhaustive()
    }
}
