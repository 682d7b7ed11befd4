use std::{fmt, sync::Arc};

use lameduck_consumer::Handback;
use redis::Msg;

/// A message from a pub/sub channel. Cloning it is cheap, and its `Debug` leaves the body out.
#[derive(Clone)]
pub struct Message(Arc<Msg>);

impl Message {
    pub(crate) fn new(message: Msg) -> Self {
        Self(Arc::new(message))
    }

    /// The payload.
    pub fn body(&self) -> &[u8] {
        self.0.get_payload_bytes()
    }

    /// The channel that it was published to, or `?` if that is not UTF-8.
    pub fn channel(&self) -> &str {
        self.0.get_channel_name()
    }

    /// The message as the redis crate has it.
    pub fn raw(&self) -> &Msg {
        &self.0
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
        write!(f, "message on {:?}", self.0.channel())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({}, {} bytes)", Name(self), self.body().len())
    }
}
