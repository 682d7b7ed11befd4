use std::{fmt, sync::Arc};

use lameduck_consumer::{Feed, Source, SourceError};
use lapin::{
    Channel, Connection,
    options::BasicConsumeOptions,
    types::{FieldTable, ShortString},
};

use crate::{
    Message,
    dial::{Dialer, Link, classify},
    reply::Replies,
    subscription::{Subscription, Terms},
};

/// A queue that exists already, and how to reach it. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// Classic and quorum queues are supported. Wrong credentials, a missing queue or a malformed URL
/// fail the gate when it starts.
#[must_use]
pub struct Queue {
    link: Link,
    replies: Arc<Replies>,
    name: String,
    exclusive: bool,
    single_active: bool,
    arguments: FieldTable,
}

impl Queue {
    /// Consumes on a connection of its own, which is redialled whenever it is lost.
    pub fn connect(url: impl AsRef<str>, name: impl Into<String>) -> Self {
        Self::new(Link::Dial(Dialer::url(url.as_ref())), name.into())
    }

    /// Like [`connect`](Self::connect), with connections from `dial`: the place for TLS settings,
    /// credentials that rotate, or declaring the queue.
    ///
    /// ```
    /// use lameduck_rabbitmq::{Queue, lapin::*};
    ///
    /// let dial = || async {
    ///     let properties = ConnectionProperties::default().with_connection_name("billing".into());
    ///     Connection::connect("amqp://localhost", properties).await
    /// };
    /// let orders = Queue::connect_with(dial, "orders");
    /// ```
    pub fn connect_with<F>(
        dial: impl Fn() -> F + Send + Sync + 'static,
        name: impl Into<String>,
    ) -> Self
    where
        F: Future<Output = lapin::Result<Connection>> + Send + 'static,
    {
        Self::new(Link::Dial(Dialer::custom(dial)), name.into())
    }

    /// Consumes on a channel of yours. You can publish on it until the gates close; it is closed
    /// then.
    ///
    /// A prefetch that is set on the channel is kept. Losing the channel fails the gate, unless
    /// lapin's automatic recovery brings it back.
    ///
    /// ```
    /// use lameduck_rabbitmq::{Consumer, Queue, lapin::Channel};
    ///
    /// fn add(duck: &lameduck::Lameduck, channel: Channel) {
    ///     let (gate, mut orders) = Consumer::new(Queue::on_channel(channel, "orders")).stream();
    ///     duck.add("orders", gate);
    ///     tokio::spawn(async move {
    ///         while let Some(order) = orders.next().await {
    ///             println!("{} bytes", order.body().len());
    ///             order.ack();
    ///         }
    ///     });
    /// }
    /// ```
    pub fn on_channel(channel: Channel, name: impl Into<String>) -> Self {
        Self::new(Link::Borrowed(Box::new(channel)), name.into())
    }

    fn new(link: Link, name: String) -> Self {
        let (replies, arguments) = (Arc::new(Replies::new(link.clone())), FieldTable::default());
        Self { link, replies, name, exclusive: false, single_active: false, arguments }
    }

    /// Stays subscribed until the last handler has finished, so that a queue with
    /// `x-single-active-consumer` never has two processes at work.
    ///
    /// A consumer that keeps an order, or runs one message at a time, does so unasked.
    pub fn single_active_consumer(self) -> Self {
        Self { single_active: true, ..self }
    }

    /// Refuses other consumers on a classic queue. A successor keeps trying until this one is gone.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Arguments for `basic.consume`, such as `x-priority`.
    pub fn arguments(self, arguments: FieldTable) -> Self {
        Self { arguments, ..self }
    }

    fn terms(&self, feed: &Feed<Message>) -> Result<Terms, SourceError> {
        let queue = ShortString::try_new(self.name.clone()).ok().filter(|_| !self.name.is_empty());
        let queue = queue.ok_or_else(|| SourceError::fatal("a queue name has 1 to 255 bytes"))?;
        let of_channel = match &self.link {
            Link::Borrowed(channel) => channel.status().qos().prefetch_count.filter(|&n| n > 0),
            Link::Dial(_) => None,
        };
        let prefetch = match feed.prefetch() {
            Some(chosen) => u16::try_from(chosen).map_err(|_| {
                SourceError::fatal(format!("prefetch is {chosen}, but AMQP allows at most 65535"))
            })?,
            None => of_channel.unwrap_or(feed.window().try_into().unwrap_or(u16::MAX)),
        };
        Ok(Terms {
            queue,
            prefetch,
            options: BasicConsumeOptions { exclusive: self.exclusive, ..Default::default() },
            arguments: self.arguments.clone(),
            never_cancels: self.single_active || self.exclusive || feed.is_ordered(),
        })
    }
}

impl Source for Queue {
    type Message = Message;
    type Session = Subscription;

    async fn open(&mut self, feed: Feed<Message>) -> Result<Subscription, SourceError> {
        let terms = self.terms(&feed)?;
        let (connection, channel) = match &self.link {
            Link::Borrowed(channel) => (None, Channel::clone(channel)),
            Link::Dial(dialer) => {
                let connection = dialer.dial().await?;
                let channel = connection.create_channel().await.map_err(classify)?;
                (Some(connection), channel)
            }
        };
        Ok(Subscription::new(connection, channel, terms, feed, Arc::clone(&self.replies)))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).finish_non_exhaustive()
    }
}
