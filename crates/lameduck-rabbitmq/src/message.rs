use std::{fmt, sync::Arc};

use lameduck_consumer::Handback;
use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, ShortString},
};

use crate::{ReplyError, reply::Replies};

/// A delivery from RabbitMQ. Cloning it is cheap, and its `Debug` leaves the body out.
#[derive(Clone)]
pub struct Message(Arc<Inner>);

struct Inner {
    delivery: Delivery,
    replies: Arc<Replies>,
}

impl Message {
    pub(crate) fn new(delivery: Delivery, replies: &Arc<Replies>) -> Self {
        Self(Arc::new(Inner { delivery, replies: Arc::clone(replies) }))
    }

    /// The payload.
    pub fn body(&self) -> &[u8] {
        &self.0.delivery.data
    }

    /// The id that its publisher gave it.
    pub fn message_id(&self) -> Option<&str> {
        self.properties().message_id().as_ref().map(ShortString::as_str)
    }

    /// The value of a header that holds text or bytes. Others are in the
    /// [properties](Self::properties).
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        match self.properties().headers().as_ref()?.inner().get(name)? {
            AMQPValue::LongString(text) => Some(text.as_bytes()),
            AMQPValue::ByteArray(bytes) => Some(bytes.as_slice()),
            _ => None,
        }
    }

    /// The headers, the message id and the other properties.
    pub fn properties(&self) -> &BasicProperties {
        &self.0.delivery.properties
    }

    /// The exchange that it was published to. The default exchange's name is empty.
    pub fn exchange(&self) -> &str {
        self.0.delivery.exchange.as_str()
    }

    /// The routing key that it was published with.
    pub fn routing_key(&self) -> &str {
        self.0.delivery.routing_key.as_str()
    }

    /// Whether it was delivered before, though perhaps never handled.
    pub fn redelivered(&self) -> bool {
        self.0.delivery.redelivered
    }

    /// Its number on this channel.
    pub fn delivery_tag(&self) -> u64 {
        self.0.delivery.delivery_tag
    }

    /// Publishes `body` to the message's `reply_to` with its correlation id, and waits for the
    /// broker to confirm. It works throughout the drain. Without a `reply_to`, it does nothing.
    /// A [channel of yours](crate::Queue::on_channel) confirms only after `confirm_select`.
    ///
    /// ```
    /// use lameduck_rabbitmq::{Context, Message, ReplyError};
    ///
    /// async fn shout(request: Message, _cx: Context) -> Result<(), ReplyError> {
    ///     request.reply(request.body().to_ascii_uppercase()).await
    /// }
    /// ```
    pub async fn reply(&self, body: impl AsRef<[u8]>) -> Result<(), ReplyError> {
        self.reply_with(body, BasicProperties::default()).await
    }

    /// Like [`reply`](Self::reply), with properties of your own.
    pub async fn reply_with(
        &self,
        body: impl AsRef<[u8]>,
        mut properties: BasicProperties,
    ) -> Result<(), ReplyError> {
        let Some(reply_to) = self.properties().reply_to() else { return Ok(()) };
        if let Some(id) = self.properties().correlation_id() {
            properties = properties.with_correlation_id(id.clone());
        }
        self.0.replies.publish(reply_to.clone(), body.as_ref(), properties).await
    }
}

impl lameduck_consumer::Message for Message {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    /// Each return counts towards a quorum queue's delivery limit, so none happens twice.
    fn handback(&self) -> Handback {
        if self.redelivered() { Handback::Costly } else { Handback::Free }
    }
}

struct Name<'a>(&'a Message);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "delivery {} to {:?}", self.0.delivery_tag(), self.0.routing_key())?;
        self.0.message_id().map_or(Ok(()), |id| write!(f, " with id {id:?}"))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({}, {} bytes)", Name(self), self.body().len())
    }
}
