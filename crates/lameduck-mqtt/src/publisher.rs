use std::{fmt, sync::Arc};

use bytes::Bytes;
use rumqttc::{
    QoS,
    v5::mqttbytes::v5::{Publish, PublishProperties},
};
use tokio::sync::{oneshot, watch};

use crate::{link::Link, options::LARGEST_PACKET};

/// Publishes through a [`Subscription`](crate::Subscription)'s connection, from its start until the
/// gates close. Publishes that have begun complete before the connection ends.
///
/// ```
/// use lameduck_mqtt::Subscription;
///
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// let commands = Subscription::connect("mqtt://localhost", ["pump/commands"]);
/// let publisher = commands.publisher();
/// duck.on_flush("farewell", async move { publisher.publish("pump/state", "stopped").await });
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Publisher(pub(crate) Arc<watch::Receiver<Option<Arc<Link>>>>);

/// How to publish. The default is QoS 1, not retained.
#[derive(Clone, Debug)]
pub struct PublishOptions {
    /// The quality of service.
    pub qos: QoS,
    /// Whether the broker keeps it for later subscribers.
    pub retain: bool,
    /// Its properties, which MQTT 3.1.1 leaves out.
    pub properties: Option<PublishProperties>,
}

impl Default for PublishOptions {
    fn default() -> Self {
        Self { qos: QoS::AtLeastOnce, retain: false, properties: None }
    }
}

/// Why a message was not published, or may not have been.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The topic is empty or too long, or holds a wildcard or a control character.
    #[error("that is not a topic that can be published to")]
    Topic,
    /// The broker would drop the connection over it.
    #[error("the packet has {size} bytes, but the broker takes at most {limit}")]
    TooLarge {
        /// The packet's size.
        size: usize,
        /// The broker's limit.
        limit: usize,
    },
    /// The broker's reason.
    #[error("the broker refused the message: {0}")]
    Refused(String),
    /// It may or may not have arrived.
    #[error("the MQTT connection ended before the message was confirmed")]
    Disconnected,
}

impl Publisher {
    /// Publishes with QoS 1, and waits for the broker to confirm. While the connection is being
    /// redialled, it waits for that first.
    pub async fn publish(&self, topic: &str, body: impl AsRef<[u8]>) -> Result<(), PublishError> {
        self.publish_with(topic, body, PublishOptions::default()).await
    }

    /// Like [`publish`](Self::publish), with options of your own.
    pub async fn publish_with(
        &self,
        topic: &str,
        body: impl AsRef<[u8]>,
        options: PublishOptions,
    ) -> Result<(), PublishError> {
        // The topic may be a peer's, and a bad one would cost everyone the connection.
        if !is_well_formed(topic) || !rumqttc::valid_topic(topic) {
            return Err(PublishError::Topic);
        }
        let (link, body) = (self.link().await.ok_or(PublishError::Disconnected)?, body.as_ref());
        let (qos, properties) = (crate::wire::to_v5(options.qos), options.properties.clone());
        let head = Publish { pkid: 1, ..Publish::new(topic, qos, Bytes::new(), properties) };
        // The length in its header grows by up to three bytes with the body.
        let (size, limit) =
            (head.size() + 3 + body.len(), link.limits.packet_size.min(LARGEST_PACKET as usize));
        if size > limit {
            return Err(PublishError::TooLarge { size, limit });
        }

        let share = Arc::clone(&link.packet_ids).acquire_owned().await;
        let share = share.map_err(|_| PublishError::Disconnected)?;
        let ((answer, answered), body) = (oneshot::channel(), body.to_vec());
        link.quietly(|state| {
            if !state.outbox.closed && link.client.publish(topic, body, options).is_ok() {
                state.outbox.queue((answer, share));
            }
        });
        let refusal = answered.await.map_err(|_| PublishError::Disconnected)?;
        refusal.map_or(Ok(()), |reason| Err(PublishError::Refused(reason)))
    }

    /// `None` once no connection is open or to come.
    async fn link(&self) -> Option<Arc<Link>> {
        let is_open =
            |link: &Option<Arc<Link>>| link.as_ref().is_some_and(|l| !l.ended.is_cancelled());
        watch::Receiver::clone(&self.0).wait_for(is_open).await.ok()?.clone()
    }
}

/// What topics and filters have in common. Brokers hang up on anything else.
pub(crate) fn is_well_formed(name: &str) -> bool {
    (1..=usize::from(u16::MAX)).contains(&name.len()) && !name.contains(char::is_control)
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
