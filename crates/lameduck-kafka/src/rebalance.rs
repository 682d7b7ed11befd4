//! Taking partitions on, and letting go of them only once they are committed.

use std::{collections::HashSet, convert::Infallible, sync::Arc};

use futures_util::future::join_all;
use lameduck::lock;
use lameduck_consumer::SourceError;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, Rebalance},
};
use tokio::time::timeout;

use crate::{
    client::{Request, answer},
    member::Member,
    partition::{Assigned, Partition},
    starts::starts,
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
        let (reset, asked) = (self.reset, list.clone());
        let (anchors, mut uncommitted) = (reset == Some(Offset::End), HashSet::new());
        if list.count() > 0 && (anchors || !self.feed.is_paused()) {
            match self.client.call(move |native| starts(native, asked, reset)).await? {
                Ok(found) => (list, uncommitted) = found,
                Err(error) if anchors => return Err(error.into()),
                // One partition without a leader must not hold up the others.
                Err(error) => tracing::debug!(gate = self.gate(), %error, "no starting offsets"),
            }
        }
        self.tell_user(&Rebalance::Assign(&list));
        let mut taken = Vec::new();
        for element in list.elements() {
            let (topic, number) = (element.topic(), element.partition());
            // Before the assignment, so that no message reaches the group's queue.
            let queue = self.client.native.split_partition_queue(topic, number);
            let queue = queue.ok_or_else(|| format!("{topic}/{number} has no queue"))?;
            let is_anchor = anchors && uncommitted.contains(&(topic.to_owned(), number));
            let anchor = element.offset().to_raw().filter(|_| is_anchor);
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
        let trouble = if self.client.native.assignment_lost() {
            Some("the group took our assignment away")
        } else {
            let finished = timeout(self.settings.revoke_timeout, finish).await;
            finished.err().map(|_| "revoked before their work was done")
        };
        match trouble {
            Some(trouble) => tracing::warn!(gate, partitions = count, "{trouble}"),
            None => tracing::info!(gate, partitions = count, "revoked"),
        }
        let cut = trouble.filter(|_| partitions.iter().any(|p| p.has_unfinished()));

        revoked.iter().for_each(|assigned| assigned.drop_queue());
        partitions.iter().for_each(|partition| partition.gone.cancel());
        self.commits.changed.notify_waiters();
        lock(&self.assigned).retain(|assigned| !is_revoked(assigned));
        lock(&self.newcomers).retain(|assigned| !is_revoked(assigned));
        self.tell_user(&Rebalance::Revoke(&list));
        answer(&self.client.native, None)?;

        match self.commits.verify(&partitions).and(
            cut.map_or(Ok(()), |cut| Err(format!("{cut}, so messages in hand will run again"))),
        ) {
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
