use lameduck::BoxError;
use lameduck_consumer::SourceError;
use lapin::{BasicProperties, Channel, Connection, types::ShortString};
use tokio::sync::Mutex;

use crate::dial::{Link, REPLY_SUCCESS};

/// A reply that the broker did not confirm. Return it, and the request is retried.
#[derive(Debug, thiserror::Error)]
#[error("the reply was not published")]
pub struct ReplyError(#[source] BoxError);

/// Replies get a connection of their own where one can be dialled: under a memory alarm RabbitMQ
/// stops reading from a connection that publishes, and would miss its acknowledgements too.
pub(crate) struct Replies {
    link: Link,
    dialled: Mutex<Option<(Connection, Channel)>>,
}

impl Replies {
    pub(crate) fn new(link: Link) -> Self {
        Self { link, dialled: Mutex::new(None) }
    }

    pub(crate) async fn publish(
        &self,
        queue: ShortString,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<(), ReplyError> {
        let publish = async {
            let channel = self.channel().await?;
            let sent =
                channel.basic_publish("".into(), queue, Default::default(), body, properties);
            if sent.await?.await?.is_nack() { Err("the broker refused it".into()) } else { Ok(()) }
        };
        publish.await.map_err(|error: SourceError| ReplyError(error.into_inner()))
    }

    async fn channel(&self) -> Result<Channel, SourceError> {
        let dialer = match &self.link {
            Link::Borrowed(channel) => return Ok(Channel::clone(channel)),
            Link::Dial(dialer) => dialer,
        };
        let mut dialled = self.dialled.lock().await;
        if let Some((_, channel)) = dialled.as_ref().filter(|(_, c)| c.status().connected()) {
            return Ok(channel.clone());
        }
        let connection = dialer.dial().await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(dialled.insert((connection, channel)).1.clone())
    }

    pub(crate) async fn close(&self) {
        let dialled = self.dialled.lock().await.take();
        if let Some((connection, _)) = dialled.filter(|(c, _)| !c.status().blocked()) {
            // Every reply was confirmed or failed its handler, so this is only a courtesy.
            let _ = connection.close(REPLY_SUCCESS, "shutting down".into()).await;
        }
    }
}
