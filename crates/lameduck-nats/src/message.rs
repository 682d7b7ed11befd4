use std::{fmt, sync::Arc};

use async_nats::{Client, HeaderMap, PublishError};
use bytes::Bytes;
use lameduck_consumer::Handback;

use crate::link::Link;

/// A message from a core NATS subscription. Cloning it is cheap, and its `Debug` leaves the body
/// out.
#[derive(Clone)]
pub struct Message(Arc<Inner>);

struct Inner {
    message: async_nats::Message,
    link: Arc<Link>,
}

impl Message {
    pub(crate) fn new(message: async_nats::Message, link: &Arc<Link>) -> Self {
        Self(Arc::new(Inner { message, link: Arc::clone(link) }))
    }

    /// The payload.
    pub fn body(&self) -> &[u8] {
        &self.0.message.payload
    }

    /// The subject that it was published to.
    pub fn subject(&self) -> &str {
        &self.0.message.subject
    }

    /// Its headers, if it has any.
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.0.message.headers.as_ref()
    }

    /// The message as async-nats has it.
    pub fn raw(&self) -> &async_nats::Message {
        &self.0.message
    }

    /// The client that it came through. The exit waits until the server has what you publish on it.
    pub fn client(&self) -> &Client {
        self.0.link.publisher()
    }

    /// Answers a request. It works throughout the drain. If the message is no request, it does
    /// nothing.
    ///
    /// ```
    /// use lameduck_nats::{Context, Message, async_nats::PublishError};
    ///
    /// async fn shout(request: Message, _cx: Context) -> Result<(), PublishError> {
    ///     request.reply(request.body().to_ascii_uppercase()).await
    /// }
    /// ```
    pub async fn reply(&self, body: impl AsRef<[u8]>) -> Result<(), PublishError> {
        self.reply_with(body, HeaderMap::new()).await
    }

    /// Like [`reply`](Self::reply), with headers.
    pub async fn reply_with(
        &self,
        body: impl AsRef<[u8]>,
        headers: HeaderMap,
    ) -> Result<(), PublishError> {
        let Some(to) = self.0.message.reply.clone() else { return Ok(()) };
        self.client().publish_with_headers(to, headers, Bytes::copy_from_slice(body.as_ref())).await
    }
}

impl lameduck_consumer::Message for Message {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    fn handback(&self) -> Handback {
        Handback::Impossible
    }
}

struct Name<'a>(&'a Message);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.0.raw().reply.is_some() { "request" } else { "message" };
        write!(f, "{kind} on {:?}", self.0.subject())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({}, {} bytes)", Name(self), self.body().len())
    }
}
