use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use async_nats::{
    Client, HeaderMap, Subject,
    jetstream::{self, message::Info},
};
use lameduck_consumer::Handback;

use super::terms::Terms;
use crate::link::Link;

/// What a session shares with its messages.
pub(super) struct Origin {
    pub(super) link: Link,
    pub(super) context: jetstream::Context,
    pub(super) terms: Terms,
}

/// A message from a JetStream consumer. Cloning it is cheap, and its `Debug` leaves the body out.
#[derive(Clone)]
pub struct JetStreamMessage(Arc<Inner>);

struct Inner {
    /// Without its reply subject, through which a handler could acknowledge too soon.
    message: async_nats::Message,
    ack_subject: Subject,
    /// Only this type can read the ack subject, and it is dear to build.
    for_info: OnceLock<Box<jetstream::Message>>,
    origin: Arc<Origin>,
}

impl JetStreamMessage {
    /// `None` if it cannot be acknowledged, and so is not from the stream.
    pub(super) fn new(mut message: async_nats::Message, origin: &Arc<Origin>) -> Option<Self> {
        let (ack_subject, origin) = (message.reply.take()?, Arc::clone(origin));
        Some(Self(Arc::new(Inner { message, ack_subject, for_info: OnceLock::new(), origin })))
    }

    pub(super) fn ack_subject(&self) -> Subject {
        self.0.ack_subject.clone()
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

    /// The message as async-nats has it, without the subject for acknowledgements.
    pub fn raw(&self) -> &async_nats::Message {
        &self.0.message
    }

    /// Its sequence numbers, how often it was delivered and when it was published.
    pub fn info(&self) -> Result<Info<'_>, async_nats::Error> {
        let whole = self.0.for_info.get_or_init(|| {
            let message =
                async_nats::Message { reply: Some(self.ack_subject()), ..self.raw().clone() };
            Box::new(jetstream::Message { message, context: self.0.origin.context.clone() })
        });
        whole.info()
    }

    /// The client that it came through. The exit waits until the server has what you publish on it.
    pub fn client(&self) -> &Client {
        self.0.origin.link.publisher()
    }
}

impl lameduck_consumer::Message for JetStreamMessage {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    /// A NAK spends a delivery.
    fn handback(&self) -> Handback {
        match self.0.origin.terms.max_deliver {
            None => Handback::Free,
            Some(most) if self.info().is_ok_and(|info| info.delivered < most) => Handback::Costly,
            Some(_) => Handback::Impossible,
        }
    }
}

struct Name<'a>(&'a JetStreamMessage);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.info() {
            Ok(info) => write!(f, "message {} of {:?}", info.stream_sequence, info.stream),
            Err(_) => write!(f, "message on {:?}", self.0.subject()),
        }
    }
}

impl fmt::Debug for JetStreamMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JetStreamMessage({}, {} bytes)", Name(self), self.body().len())
    }
}
