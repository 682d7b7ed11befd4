use std::{fmt, sync::Arc};

use bytes::Bytes;
use lameduck_consumer::Handback;
use rumqttc::{QoS, v5::mqttbytes::v5::PublishProperties};

use crate::{PublishError, PublishOptions, Publisher};

/// A message from an MQTT broker. Cloning it is cheap, and its `Debug` leaves the body out.
#[derive(Clone)]
pub struct Message(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) received: Received,
    pub(crate) handback: Handback,
    /// Its place among the messages that need an acknowledgement.
    pub(crate) ticket: Option<u64>,
    pub(crate) publisher: Publisher,
}

pub(crate) struct Received {
    pub(crate) dup: bool,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) topic: String,
    pub(crate) pkid: u16,
    pub(crate) payload: Bytes,
    pub(crate) properties: Option<Box<PublishProperties>>,
}

impl Message {
    /// The payload.
    pub fn body(&self) -> &[u8] {
        &self.0.received.payload
    }

    /// The topic that it was published to.
    pub fn topic(&self) -> &str {
        &self.0.received.topic
    }

    /// The lower of the publisher's QoS and the subscription's.
    pub fn qos(&self) -> QoS {
        self.0.received.qos
    }

    /// Whether it is a retained message, sent because the subscription is new.
    pub fn retained(&self) -> bool {
        self.0.received.retain
    }

    /// Whether it was delivered before, though perhaps never handled.
    pub fn redelivered(&self) -> bool {
        self.0.received.dup
    }

    /// Its packet id, which is 0 for QoS 0.
    pub fn packet_id(&self) -> u16 {
        self.0.received.pkid
    }

    /// Its MQTT 5 properties.
    pub fn properties(&self) -> Option<&PublishProperties> {
        self.0.received.properties.as_deref()
    }

    /// Publishes through the subscription's connection.
    pub fn publisher(&self) -> &Publisher {
        &self.0.publisher
    }

    /// Publishes `body` to the message's response topic with its correlation data, and waits for
    /// the broker to confirm. It works throughout the drain. Without that topic, it does nothing.
    ///
    /// ```
    /// use lameduck_mqtt::{Context, Message, PublishError};
    ///
    /// async fn shout(request: Message, _cx: Context) -> Result<(), PublishError> {
    ///     request.reply(request.body().to_ascii_uppercase()).await
    /// }
    /// ```
    pub async fn reply(&self, body: impl AsRef<[u8]>) -> Result<(), PublishError> {
        let Some(PublishProperties { response_topic: Some(topic), correlation_data, .. }) =
            self.properties()
        else {
            return Ok(());
        };
        let correlation_data = correlation_data.clone();
        let properties = Some(PublishProperties { correlation_data, ..Default::default() });
        let options = PublishOptions { properties, ..Default::default() };
        self.publisher().publish_with(topic, body, options).await
    }
}

impl lameduck_consumer::Message for Message {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    fn handback(&self) -> Handback {
        self.0.handback
    }
}

struct Name<'a>(&'a Message);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "packet {} on {:?}", self.0.packet_id(), self.0.topic())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({}, {} bytes)", Name(self), self.body().len())
    }
}
