//! The topic for messages that will never succeed.

use lameduck_consumer::SourceError;
use rdkafka::{ClientConfig, message::Header, producer::FutureRecord};

use crate::{Message, Output, OutputError, callbacks::UserContext};

#[derive(Clone)]
pub(crate) struct DeadLetters {
    topic: String,
    pub(crate) output: Output,
}

impl DeadLetters {
    pub(crate) fn new(
        topic: &str,
        config: &ClientConfig,
        user: UserContext,
    ) -> Result<Self, SourceError> {
        let mut config = config.clone();
        // Whatever could be consumed must fit. The topic's own limit still applies.
        if config.get("message.max.bytes").is_none() {
            config.set("message.max.bytes", "100000000");
        }
        let output = Output::build(&config, user).map_err(SourceError::fatal)?;
        Ok(Self { topic: topic.to_owned(), output })
    }

    /// Queues a copy. The flush step makes it certain before the original is committed.
    pub(crate) async fn send(&self, message: &Message) -> Result<(), OutputError> {
        let origin = [
            ("lameduck-topic", message.topic().to_owned()),
            ("lameduck-partition", message.partition().to_string()),
            ("lameduck-offset", message.offset().to_string()),
        ];
        let headers = origin.iter().fold(message.to_headers(), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(value) })
        });
        let (key, payload) = (message.key(), message.payload());
        self.output
            .send(FutureRecord { key, payload, ..FutureRecord::to(&self.topic) }.headers(headers))
            .await
    }
}
