//! What a consumer's configuration means for pulling from it.

use std::time::Duration;

use async_nats::jetstream::{
    Context, ErrorCode,
    consumer::{AckPolicy, Config, PullConsumer},
    stream::ConsumerErrorKind,
};
use lameduck_consumer::SourceError;

const LONG_PULL: Duration = Duration::from_secs(5);
/// For pulls that the shutdown has to wait out.
const SHORT_PULL: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
pub(super) struct Terms {
    /// Whether the consumer lives on the server that the client is connected to.
    pub(super) nearby: bool,
    pub(super) lease: Duration,
    pub(super) max_deliver: Option<i64>,
    pub(super) max_batch: usize,
    pub(super) pull_expiry: Duration,
    /// Whether an open pull can be ended by unsubscribing, at no message's cost.
    pub(super) cancels_pulls: bool,
}

impl Terms {
    pub(super) fn of(config: &Config, nearby: bool) -> Result<Self, SourceError> {
        if config.ack_policy != AckPolicy::Explicit {
            return Err(SourceError::fatal(format!(
                "the consumer's ack_policy is {:?}, which would acknowledge unfinished messages: \
                 it must be Explicit",
                config.ack_policy
            )));
        }
        // A message can cross the unsubscribe. The same server takes it back at once, though it
        // counts a first delivery as spent. Another server would leave it to wait for `ack_wait`.
        let cancels_pulls = nearby && config.max_deliver != 1;
        let wanted = if cancels_pulls { LONG_PULL } else { SHORT_PULL };
        let allowed = if config.max_expires.is_zero() { wanted } else { config.max_expires };
        Ok(Self {
            nearby,
            lease: config.backoff.iter().copied().fold(config.ack_wait, Duration::min),
            max_deliver: Some(config.max_deliver).filter(|&most| most > 0),
            max_batch: config.max_batch.try_into().ok().filter(|&n| n > 0).unwrap_or(usize::MAX),
            pull_expiry: wanted.min(allowed),
            cancels_pulls,
        })
    }
}

pub(super) async fn look_up(
    context: &Context,
    stream: &str,
    consumer: &str,
    was_found: bool,
) -> Result<PullConsumer, SourceError> {
    context.get_consumer_from_stream(consumer, stream).await.map_err(|error| {
        let lasting = match error.kind() {
            ConsumerErrorKind::InvalidConsumerType | ConsumerErrorKind::InvalidName => true,
            ConsumerErrorKind::JetStream(refusal) => match refusal.error_code() {
                ErrorCode::STREAM_NOT_FOUND | ErrorCode::CONSUMER_NOT_FOUND => true,
                // A server that is shutting down says these too.
                ErrorCode::JETSTREAM_NOT_ENABLED | ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => {
                    !was_found
                }
                _ => false,
            },
            _ => false,
        };
        let error = format!("JetStream consumer {consumer:?} of stream {stream:?}: {error}");
        if lasting { SourceError::fatal(error) } else { error.into() }
    })
}
