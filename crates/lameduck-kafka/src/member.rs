//! What the parts of one group membership share.

use std::sync::{Arc, Mutex};

use lameduck::lock;
use lameduck_consumer::{Feed, SourceError};
use rdkafka::{Offset, consumer::Consumer, error::KafkaError};
use tokio::sync::Notify;

use crate::{
    Message,
    client::Client,
    commit::Commits,
    fault::judge,
    partition::{Assigned, Partition},
    topics::Settings,
};

pub(crate) struct Member {
    // Before the client, since a partition's queue must not be its last owner.
    pub(crate) assigned: Mutex<Vec<Arc<Assigned>>>,
    /// Assigned, and not yet being fed.
    pub(crate) newcomers: Mutex<Vec<Arc<Assigned>>>,
    pub(crate) newcomers_arrived: Notify,
    pub(crate) client: Client,
    pub(crate) feed: Feed<Message>,
    pub(crate) settings: Settings,
    pub(crate) reset: Option<Offset>,
    pub(crate) commits: Commits,
}

impl Member {
    pub(crate) fn gate(&self) -> &str {
        self.feed.gate_name()
    }

    pub(crate) fn partitions(&self) -> Vec<Arc<Partition>> {
        lock(&self.assigned).iter().map(|assigned| Arc::clone(&assigned.partition)).collect()
    }

    pub(crate) fn judge(&self, error: &KafkaError) -> Result<(), SourceError> {
        judge(self.gate(), error, &self.client.native.context().last_reason())
    }

    /// Stays in the group, answers its rebalances and commits, through the drain too.
    pub(crate) async fn keep_up(&self) -> SourceError {
        tokio::select! {
            error = self.client.serve(|error, _| self.judge(error)) => error,
            Err(error) = self.answer_rebalances() => error,
            Err(error) = self.commit_as_needed() => error,
        }
    }
}
