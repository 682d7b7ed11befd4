//! The one place that commits: the flush step first, and only partitions that are still ours.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use lameduck::{catch_panic, lock};
use lameduck_consumer::SourceError;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    error::KafkaError,
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{fault::is_lasting, member::Member, partition::Partition};

/// A commit that crosses a rebalance is refused, and succeeds once the member has rejoined.
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times();

#[derive(Default)]
pub(crate) struct Commits {
    requested: Notify,
    /// Somebody is waiting, so the interval does not apply.
    hurried: Notify,
    /// A commit succeeded, or partitions have gone.
    pub(crate) changed: Notify,
    last_refusal: Mutex<Option<KafkaError>>,
}

impl Commits {
    pub(crate) fn request(&self) {
        self.requested.notify_one();
    }

    /// Resolves once each of `partitions` is committed as far as it is finished, or is gone.
    pub(crate) async fn catch_up(&self, partitions: &[Arc<Partition>]) {
        loop {
            let changed = self.changed.notified();
            if partitions.iter().all(|p| p.gone.is_cancelled() || p.is_committed()) {
                return;
            }
            self.hurried.notify_one();
            self.request();
            changed.await;
        }
    }

    /// Fails, naming them, if any of `partitions` has finished messages that are not committed.
    pub(crate) fn verify(&self, partitions: &[Arc<Partition>]) -> Result<(), String> {
        let behind = partitions.iter().filter(|partition| !partition.is_committed());
        let names = behind.map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if names.is_empty() {
            return Ok(());
        }
        let why = lock(&self.last_refusal).as_ref().map_or(String::new(), |e| format!(": {e}"));
        Err(format!("could not commit {names}, so finished messages will run again{why}"))
    }
}

impl Member {
    pub(crate) async fn commit_as_needed(&self) -> Result<Infallible, SourceError> {
        loop {
            self.commits.requested.notified().await;
            let mut delays = RETRY.build();
            while let Some(refusal) = self.commit().await? {
                if refusal.rdkafka_error_code().is_some_and(is_lasting) {
                    return Err(SourceError::fatal(refusal));
                }
                tracing::debug!(gate = self.gate(), error = %refusal, "a commit was refused");
                *lock(&self.commits.last_refusal) = Some(refusal);
                sleep(delays.next().unwrap_or_default()).await;
            }
            *lock(&self.commits.last_refusal) = None;
            self.commits.changed.notify_waiters();
            let _ = timeout(self.settings.commit_interval, self.commits.hurried.notified()).await;
        }
    }

    /// Returns Kafka's refusal, if there was one.
    async fn commit(&self) -> Result<Option<KafkaError>, SourceError> {
        let mut due = self.uncommitted();
        if due.is_empty() {
            return Ok(None);
        }
        // After the offsets were read, so that it covers the output of every message below them.
        for flush in &self.settings.flushes {
            // Only a new membership, which starts from the last commit, makes that output again.
            let vetoed = |error| format!("the flush step vetoed a commit: {error}");
            catch_panic(async { flush().await }).await.map_err(vetoed)?;
        }

        // Kafka would let a commit rewind a partition that a peer has by now.
        due.retain(|(partition, _)| !partition.gone.is_cancelled());
        if due.is_empty() {
            return Ok(None);
        }
        let offsets: TopicPartitionList =
            due.iter().map(|(p, at)| (p.topic.clone(), p.number, Offset::Offset(*at))).collect();
        let result = self.client.call(move |native| native.commit(&offsets, CommitMode::Sync));
        let refusal = result.await?.err();
        if refusal.is_none() {
            due.iter().for_each(|(partition, offset)| partition.note_committed(*offset));
        }
        Ok(refusal)
    }

    fn uncommitted(&self) -> Vec<(Arc<Partition>, i64)> {
        let partitions = self.partitions();
        let ends: Vec<_> = partitions.iter().map(|p| lock(&p.progress).end()).collect();
        let positions = self.client.native.position().unwrap_or_default().to_topic_map();
        let due = partitions.into_iter().zip(ends).filter_map(|(partition, end)| {
            let mut progress = lock(&partition.progress);
            let position = positions.get(&(partition.topic.clone(), partition.number));
            if let Some(&Offset::Offset(position)) = position {
                progress.skip_to(position, end);
            }
            let offset = progress.uncommitted()?;
            drop(progress);
            Some((partition, offset))
        });
        due.collect()
    }
}
