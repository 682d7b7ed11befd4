//! Where newly assigned partitions start.
//!
//! librdkafka would look this up after the assignment. But an answer that a rebalance has outdated
//! can make it read a partition again from the beginning. And with `auto.offset.reset=latest`, every
//! successor would pick a later end, and skip what came between.

use std::collections::HashSet;

use rdkafka::{Offset, TopicPartitionList, consumer::Consumer, error::KafkaResult};

use crate::client::{Native, REQUEST_TIMEOUT};

/// Gives each partition its commit, or else the offset that `reset` stands for now. Also returns
/// the partitions that have no commit.
pub(crate) fn starts(
    native: &Native,
    mut list: TopicPartitionList,
    reset: Option<Offset>,
) -> KafkaResult<(TopicPartitionList, HashSet<(String, i32)>)> {
    let mut uncommitted = TopicPartitionList::new();
    for committed in native.committed_offsets(list.clone(), REQUEST_TIMEOUT)?.elements() {
        committed.error()?;
        let (topic, number) = (committed.topic(), committed.partition());
        match (committed.offset(), reset) {
            (Offset::Invalid, Some(end)) => uncommitted.add_partition_offset(topic, number, end)?,
            (offset, _) => list.set_partition_offset(topic, number, offset)?,
        }
    }
    let names = uncommitted.to_topic_map().into_keys().collect();
    if uncommitted.count() > 0 {
        for end in native.offsets_for_times(uncommitted, REQUEST_TIMEOUT)?.elements() {
            end.error()?;
            list.set_partition_offset(end.topic(), end.partition(), end.offset())?;
        }
    }
    Ok((list, names))
}
