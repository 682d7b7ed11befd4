//! Which of librdkafka's errors it mends by itself.

use lameduck_consumer::SourceError;
use rdkafka::{error::KafkaError, types::RDKafkaErrorCode as Code};

/// For an error from a poll. `Ok` if consuming can go on.
pub(crate) fn judge(gate: &str, error: &KafkaError, reason: &str) -> Result<(), SourceError> {
    let hint = match (error, error.rdkafka_error_code()) {
        (KafkaError::PartitionEOF(_), _) => return Ok(()),
        // librdkafka would go on behind the messages that it could not read.
        (_, Some(Code::NotImplemented | Code::BadCompression)) => {
            " (a topic compressed with Zstandard needs lameduck-kafka's feature `zstd`)"
        }
        (KafkaError::MessageConsumptionFatal(_), _) => "",
        (_, Some(code)) if is_lasting(code) => "",
        _ => {
            tracing::warn!(gate, %error, reason, "Kafka reported an error");
            return Ok(());
        }
    };
    Err(SourceError::fatal(format!("{error}: {reason}{hint}")))
}

pub(crate) fn is_lasting(code: Code) -> bool {
    matches!(
        code,
        Code::Fatal
            | Code::AutoOffsetReset
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::FencedInstanceId
    )
}
