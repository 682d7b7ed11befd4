//! The user's `ClientConfig`, checked and completed.

use std::time::Duration;

use lameduck_consumer::SourceError;
use rdkafka::{ClientConfig, Offset, error::KafkaError};

/// With any of these on, librdkafka commits messages that were never handled.
const FORCED_OFF: [&str; 3] =
    ["enable.auto.commit", "enable.auto.offset.store", "auto.commit.enable"];

const DEFAULTS: [(&str, &str); 5] = [
    // `latest` would skip what was written to a new partition before the group noticed it.
    ("auto.offset.reset", "earliest"),
    // Each partition has a queue of its own, and these two limit each.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    // A partition whose queue was full waits out both before it is fetched again.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
];

pub(crate) struct Checked {
    pub(crate) config: ClientConfig,
    /// Where a partition without a commit starts, unless that is an error.
    pub(crate) reset: Option<Offset>,
    pub(crate) creates_topics: bool,
    /// How often the group's queue is polled when nothing arrives, to stay in the group.
    pub(crate) idle_poll: Duration,
}

pub(crate) fn check(given: &ClientConfig) -> Result<Checked, SourceError> {
    let is_set = |key| given.get(key).is_some_and(|value| !value.trim().is_empty());
    if !is_set("bootstrap.servers") && !is_set("metadata.broker.list") {
        return Err(SourceError::fatal("bootstrap.servers is not set"));
    } else if !is_set("group.id") {
        return Err(SourceError::fatal("group.id is not set"));
    }

    let mut config = given.clone();
    for (key, value) in DEFAULTS.into_iter().filter(|(key, _)| !is_set(key)) {
        config.set(key, value);
    }
    for key in FORCED_OFF {
        if let Some(value) = given.get(key).map(str::trim)
            && !["", "false", "f", "0"].iter().any(|off| value.eq_ignore_ascii_case(off))
        {
            return Err(SourceError::fatal(format!(
                "{key}={value} would commit messages that were never handled: remove it"
            )));
        }
        config.remove(key);
    }
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");

    let native = config.create_native_config().map_err(refused)?;
    let read = |key| native.get(key).map_err(refused);
    let max_poll: u64 = read("max.poll.interval.ms")?.parse().map_err(SourceError::fatal)?;
    Ok(Checked {
        // librdkafka answers with the first of a value's aliases.
        reset: match &*read("auto.offset.reset")? {
            "smallest" => Some(Offset::Beginning),
            "largest" => Some(Offset::End),
            _ => None,
        },
        creates_topics: read("allow.auto.create.topics")? == "true",
        idle_poll: Duration::from_millis((max_poll / 3).clamp(1, 1000)),
        config,
    })
}

pub(crate) fn refused(error: KafkaError) -> SourceError {
    SourceError::fatal(describe(error))
}

/// rdkafka's own text quotes the value, which is a password if only its key was mistyped.
pub(crate) fn describe(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, reason, key, _) => format!("the setting {key:?}: {reason}"),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(key: &str, value: &str) -> Result<Checked, String> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", "localhost").set("group.id", "billing").set(key, value);
        check(&config).map_err(|error| error.into_inner().to_string())
    }

    #[test]
    fn unsafe_and_missing_settings_are_refused_by_name() {
        for (key, value) in [
            ("enable.auto.commit", "true"),
            ("enable.auto.commit", " TRUE "),
            ("enable.auto.offset.store", "1"),
            ("auto.commit.enable", "true"),
            ("group.id", " "),
            ("bootstrap.servers", ""),
            ("auto.offset.reset", "soon"),
        ] {
            let error = with(key, value).err().unwrap();
            assert!(error.contains(key), "{error}");
        }
        assert!(with("enable.auto.commit", " False ").is_ok());
    }

    #[test]
    fn a_mistyped_key_does_not_show_its_value() {
        let error = with("sasl.pasword", "hunter2").err().unwrap();
        assert!(error.contains("sasl.pasword") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn every_spelling_of_latest_is_recognised() {
        for (value, at_end) in [("latest", true), ("END", true), ("beginning", false), ("", false)]
        {
            let expected = if at_end { Offset::End } else { Offset::Beginning };
            assert_eq!(with("auto.offset.reset", value).unwrap().reset, Some(expected), "{value}");
        }
    }
}
