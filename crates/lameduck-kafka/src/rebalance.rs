//! Taking partitions on, and letting go of them only once they are committed.

use std::{convert::Infallible, sync::Arc};

use futures_util::future::join_all;
use lameduck::lock;
use lameduck_consumer::SourceError;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, Rebalance},
    error::KafkaResult,
};
use tokio::time::timeout;

use crate::{
    client::{Native, REQUEST_TIMEOUT, Request, answer},
    member::Member,
    partition::{Assigned, Partition},
};

impl Member {
    pub(crate) async fn answer_rebalances(&self) -> Result<Infallible, SourceError> {
        loop {
            match self.client.next_request().await {
                Request::Assign(list) => self.take_on(list).await?,
                Request::Revoke(list) => self.let_go(list).await?,
            }
        }
    }

    async fn take_on(&self, mut list: TopicPartitionList) -> Result<(), SourceError> {
        if self.starts_at_end && list.count() > 0 {
            list = self.client.call(move |native| with_anchors(native, list)).await??;
        }
        self.tell_user(&Rebalance::Assign(&list));
        let mut taken = Vec::new();
        for element in list.elements() {
            let (topic, number) = (element.topic(), element.partition());
            // Before the assignment, so that no message reaches the group's queue.
            let queue = self.client.native.split_partition_queue(topic, number);
            let queue = queue.ok_or_else(|| format!("{topic}/{number} has no queue"))?;
            let anchor = element.offset().to_raw().filter(|&offset| offset >= 0);
            let partition = Partition::new(topic, number, anchor);
            taken.push(Arc::new(Assigned::new(partition, queue, &self.feed)));
        }
        answer(&self.client.native, Some(&list))?;

        tracing::info!(gate = self.gate(), partitions = taken.len(), "assigned");
        lock(&self.assigned).extend(taken.iter().cloned());
        if !self.feed.is_paused() {
            lock(&self.newcomers).append(&mut taken);
            self.newcomers_arrived.notify_one();
        }
        self.commits.request();
        Ok(())
    }

    async fn let_go(&self, list: TopicPartitionList) -> Result<(), SourceError> {
        let listed = list.to_topic_map();
        let is_revoked = |assigned: &Arc<Assigned>| {
            listed.contains_key(&(assigned.partition.topic.clone(), assigned.partition.number))
        };
        let revoked: Vec<_> =
            lock(&self.assigned).iter().filter(|a| is_revoked(a)).cloned().collect();
        let partitions: Vec<_> = revoked.iter().map(|a| Arc::clone(&a.partition)).collect();
        revoked.iter().for_each(|assigned| assigned.lane.revoke());

        let finish = async {
            join_all(revoked.iter().map(|assigned| assigned.lane.settled())).await;
            self.commits.catch_up(&partitions).await;
        };
        let (gate, count) = (self.gate(), revoked.len());
        if self.client.native.assignment_lost() {
            tracing::warn!(gate, partitions = count, "the group took our assignment away");
        } else if timeout(self.settings.revoke_timeout, finish).await.is_err() {
            tracing::warn!(gate, partitions = count, "revoked before their work was done");
        } else {
            tracing::info!(gate, partitions = count, "revoked");
        }

        partitions.iter().for_each(|partition| partition.gone.cancel());
        self.commits.changed.notify_waiters();
        lock(&self.assigned).retain(|assigned| !is_revoked(assigned));
        lock(&self.newcomers).retain(|assigned| !is_revoked(assigned));
        self.tell_user(&Rebalance::Revoke(&list));
        answer(&self.client.native, None)?;

        match self.commits.verify(&partitions) {
            Err(error) if self.feed.is_paused() => return Err(error.into()),
            Err(error) => tracing::warn!(gate, "{error}"),
            Ok(()) => {}
        }
        Ok(())
    }

    fn tell_user(&self, rebalance: &Rebalance<'_>) {
        self.settings.on_rebalance.iter().for_each(|hook| hook(rebalance));
    }
}

/// Gives each partition without a commit the present end of its log as its offset. Left to
/// `auto.offset.reset`, every successor would pick a later end, and skip what came between.
fn with_anchors(native: &Native, mut list: TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    let mut ends = TopicPartitionList::new();
    for committed in native.committed_offsets(list.clone(), REQUEST_TIMEOUT)?.elements() {
        committed.error()?;
        if committed.offset() == Offset::Invalid {
            ends.add_partition_offset(committed.topic(), committed.partition(), Offset::End)?;
        }
    }
    if ends.count() > 0 {
        for end in native.offsets_for_times(ends, REQUEST_TIMEOUT)?.elements() {
            end.error()?;
            list.set_partition_offset(end.topic(), end.partition(), end.offset())?;
        }
    }
    Ok(list)
}
