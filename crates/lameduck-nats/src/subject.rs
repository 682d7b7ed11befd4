//! Core NATS.

use std::{fmt, sync::Arc};

use async_nats::{Client, ConnectOptions, Subscriber};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use lameduck::lock;
use lameduck_consumer::{Broadcast, Feed, Session, Settlement, Source, SourceError};

use crate::{
    Message,
    dial::{Server, default_options},
    link::{Link, stop_sending},
};

/// A core NATS subject, wildcards allowed, and how to reach it. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// Core NATS delivers a message once at most, so all that has arrived is handled, and what the
/// deadline cuts is reported as lost. Wrong credentials, a malformed URL or subject, or a
/// subscription that is not permitted fail the gate.
#[must_use]
pub struct Subject {
    server: Server,
    name: String,
    queue_group: Option<String>,
}

impl Subject {
    /// Subscribes on a connection of its own. `url` may hold credentials, and list several servers
    /// with commas between them.
    pub fn connect(url: impl AsRef<str>, name: impl Into<String>) -> Self {
        Self::connect_with(default_options(), url, name)
    }

    /// Like [`connect`](Self::connect), with your TLS and authentication settings. The options'
    /// event callback and subscription capacity are replaced.
    ///
    /// ```
    /// use lameduck_nats::{Subject, async_nats::ConnectOptions};
    ///
    /// let options = ConnectOptions::new().name("pricing").require_tls(true);
    /// let quotes = Subject::connect_with(options, "nats://localhost", "quotes.*");
    /// ```
    pub fn connect_with(
        options: ConnectOptions,
        url: impl AsRef<str>,
        name: impl Into<String>,
    ) -> Self {
        Self { server: Server::at(url.as_ref(), options), name: name.into(), queue_group: None }
    }

    /// Subscribes on a client of yours, which is flushed when the gates close and left open. Its
    /// user must be allowed to publish and subscribe to its own inbox.
    pub fn on_client(client: Client, name: impl Into<String>) -> Self {
        Self { server: Server::Borrowed(Box::new(client)), name: name.into(), queue_group: None }
    }

    /// Shares the messages with the other members of this queue group.
    pub fn queue_group(self, group: impl Into<String>) -> Self {
        Self { queue_group: Some(group.into()), ..self }
    }
}

impl Source for Subject {
    type Message = Message;
    type Session = Subscription;

    async fn open(&mut self, feed: Feed<Message>) -> Result<Subscription, SourceError> {
        // The client lets this through, and the server's refusal does not name the subject.
        if self.name.split('.').rev().skip(1).any(|token| token == ">") {
            return Err(SourceError::fatal("invalid subject: `>` can only be its last part"));
        }
        let link = self.server.link(feed.gate_name()).await?;
        link.probe().await?;
        let (subject, queue_group) = (self.name.clone(), self.queue_group.clone());
        Ok(Subscription { link: Arc::new(link), subject, queue_group, feed, flow: None.into() })
    }
}

/// One client's worth of consuming.
pub struct Subscription {
    link: Arc<Link>,
    subject: String,
    queue_group: Option<String>,
    feed: Feed<Message>,
    flow: std::sync::Mutex<Option<Flow>>,
}

struct Flow {
    subscriber: Subscriber,
    refusal: BoxFuture<'static, String>,
}

impl Session for Subscription {
    type Message = Message;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        let (client, subject) = (&self.link.client, self.subject.clone());
        let mut refusal = self.link.refusal(format!("Subscription to \"{subject}\"")).boxed();
        let subscribed = match self.queue_group.clone() {
            Some(group) => client.queue_subscribe(subject, group).await,
            None => client.subscribe(subject).await,
        };
        let subscriber = subscribed.map_err(SourceError::fatal)?;
        // Ready must mean subscribed, since a predecessor may leave as soon as it hears so.
        tokio::select! {
            biased;
            refusal = &mut refusal => return Err(SourceError::fatal(refusal)),
            _ = self.link.round_trip() => {}
        }
        *lock(&self.flow) = Some(Flow { subscriber, refusal });
        Ok(())
    }

    async fn receive(&self) -> Result<(), SourceError> {
        let Flow { mut subscriber, refusal } = lock(&self.flow).take().ok_or("not subscribed")?;
        let intake = Broadcast::new(&self.feed);
        let wrap = |message| Message::new(message, &self.link);
        let paused = async {
            tokio::select! {
                () = self.feed.paused() => Ok(()),
                refusal = refusal => Err(SourceError::fatal(refusal)),
            }
        };
        let paused = intake.take_until(subscriber.by_ref().map(wrap), paused).await;
        paused.ok_or_else(|| self.link.closed())??;

        stop_sending(&mut subscriber).await;
        // If the connection ends instead, nothing more can come through it either.
        intake.take_until(subscriber.map(wrap), self.link.round_trip()).await.transpose()?;
        Ok(())
    }

    async fn settle(&self, _: &[Settlement<Message>]) -> Result<(), SourceError> {
        Ok(())
    }

    async fn close(&self) -> Result<(), SourceError> {
        self.link.flush().await
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("subject", &self.subject).finish_non_exhaustive()
    }
}
