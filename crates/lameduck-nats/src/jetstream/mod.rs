//! JetStream pull consumers.

mod acks;
mod message;
mod pull;
mod session;
mod terms;

use std::{fmt, sync::Arc};

use async_nats::{Client, ConnectOptions};
use lameduck_consumer::{Feed, Source, SourceError};
pub use message::JetStreamMessage;

use self::{
    message::Origin,
    session::Puller,
    terms::{Terms, look_up},
};
use crate::dial::{Server, default_options};

/// A JetStream pull consumer that exists already, and how to reach it. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// Wrong credentials, a missing stream or consumer, a push consumer, or an `ack_policy` other than
/// `explicit` fail the gate when it starts.
#[must_use]
pub struct JetStream {
    server: Server,
    stream: String,
    consumer: String,
    api_prefix: Option<String>,
    was_found: bool,
}

impl JetStream {
    /// Pulls on a connection of its own. `url` may hold credentials, and list several servers with
    /// commas between them.
    pub fn connect(
        url: impl AsRef<str>,
        stream: impl Into<String>,
        consumer: impl Into<String>,
    ) -> Self {
        Self::connect_with(default_options(), url, stream, consumer)
    }

    /// Like [`connect`](Self::connect), with your TLS and authentication settings. The options'
    /// event callback and subscription capacity are replaced.
    pub fn connect_with(
        options: ConnectOptions,
        url: impl AsRef<str>,
        stream: impl Into<String>,
        consumer: impl Into<String>,
    ) -> Self {
        Self::new(Server::at(url.as_ref(), options), stream.into(), consumer.into())
    }

    /// Pulls on a client of yours, which is flushed when the gates close and left open. Its user
    /// must be allowed to publish and subscribe to its own inbox.
    ///
    /// ```
    /// use lameduck_nats::{Consumer, JetStream, async_nats::Client};
    ///
    /// fn add(duck: &lameduck::Lameduck, client: Client) {
    ///     let source = JetStream::on_client(client, "ORDERS", "billing");
    ///     let (gate, mut orders) = Consumer::new(source).stream();
    ///     duck.add("orders", gate);
    ///     tokio::spawn(async move {
    ///         while let Some(order) = orders.next().await {
    ///             println!("{} bytes", order.body().len());
    ///             order.ack();
    ///         }
    ///     });
    /// }
    /// ```
    pub fn on_client(
        client: Client,
        stream: impl Into<String>,
        consumer: impl Into<String>,
    ) -> Self {
        Self::new(Server::Borrowed(Box::new(client)), stream.into(), consumer.into())
    }

    fn new(server: Server, stream: String, consumer: String) -> Self {
        Self { server, stream, consumer, api_prefix: None, was_found: false }
    }

    /// Looks for the stream in this JetStream domain.
    pub fn domain(self, domain: impl AsRef<str>) -> Self {
        self.api_prefix(format!("$JS.{}.API", domain.as_ref()))
    }

    /// Reaches JetStream under this prefix, as when it is imported from another account.
    pub fn api_prefix(self, prefix: impl Into<String>) -> Self {
        Self { api_prefix: Some(prefix.into()), ..self }
    }
}

impl Source for JetStream {
    type Message = JetStreamMessage;
    type Session = Puller;

    async fn open(&mut self, feed: Feed<JetStreamMessage>) -> Result<Puller, SourceError> {
        let link = self.server.link(feed.gate_name()).await?;
        let context = match &self.api_prefix {
            Some(prefix) => async_nats::jetstream::with_prefix(link.client.clone(), prefix),
            None => async_nats::jetstream::new(link.client.clone()),
        };
        let consumer = tokio::select! {
            refusal = link.refusal(String::new()) => return Err(SourceError::fatal(refusal)),
            consumer = look_up(&context, &self.stream, &self.consumer, self.was_found) => consumer?,
        };
        self.was_found = true;
        link.probe().await?;

        let server = link.client.server_info();
        let nearby = server.jetstream && server.cluster.is_none() && self.api_prefix.is_none();
        let terms = Terms::of(&consumer.cached_info().config, nearby)?;
        Puller::new(Arc::new(Origin { link, context, terms }), consumer, &feed).await
    }
}

impl fmt::Debug for JetStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JetStream")
            .field("stream", &self.stream)
            .field("consumer", &self.consumer)
            .finish_non_exhaustive()
    }
}
