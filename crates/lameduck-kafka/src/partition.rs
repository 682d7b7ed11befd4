//! One assignment of one partition: feeding its lane, and how far it may be committed.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use lameduck::{CancellationToken, lock};
use lameduck_consumer::{Feed, Lane, Prefix, Settling, SourceError};
use rdkafka::{consumer::base_consumer::PartitionQueue, error::KafkaError};
use tokio::sync::Notify;

use crate::{Message, client::Context, member::Member, message::Burst};

/// Giving back costs nothing here, so small messages are taken in larger bursts than other brokers'.
const SMALL_MESSAGES_WINDOW: usize = 256;
/// Beyond this many bytes in hand, a partition keeps to the engine's own window.
const SMALL_MESSAGES_BYTES: usize = 1 << 20;

pub(crate) struct Partition {
    pub(crate) topic: String,
    pub(crate) number: i32,
    pub(crate) progress: Mutex<Progress>,
    /// Fires once it is no longer ours.
    pub(crate) gone: CancellationToken,
    /// Messages have been fetched, or whatever held them back has changed.
    pub(crate) wake: Notify,
}

#[derive(Default)]
pub(crate) struct Progress {
    offsets: Prefix<i64>,
    /// The offset after the last one taken.
    end: Option<i64>,
    committed: Option<i64>,
    /// Nothing may run until the starting offset is committed.
    anchoring: bool,
    bytes_in_hand: usize,
    /// Whether the lane had room that these limits denied.
    throttled: bool,
}

impl Progress {
    /// The offset to commit, if it is not committed yet.
    pub(crate) fn uncommitted(&self) -> Option<i64> {
        let level = self.offsets.first().copied().or(self.end);
        level.filter(|_| level != self.committed)
    }

    /// Moves the end past transaction markers and aborted records, so that they do not show as lag.
    pub(crate) fn skip_to(&mut self, position: i64, end_before: Option<i64>) {
        if self.end == end_before {
            self.end = self.end.map(|end| end.max(position));
        }
    }

    pub(crate) fn end(&self) -> Option<i64> {
        self.end
    }
}

impl Partition {
    /// `anchor` is where a partition starts that has no commit to start from.
    pub(crate) fn new(topic: &str, number: i32, anchor: Option<i64>) -> Self {
        let progress = Progress { end: anchor, anchoring: anchor.is_some(), ..Progress::default() };
        let (topic, gone, wake) = (topic.to_owned(), CancellationToken::new(), Notify::new());
        Self { topic, number, progress: progress.into(), gone, wake }
    }

    pub(crate) fn finish<'a>(&self, messages: impl Iterator<Item = &'a Message>) {
        let mut progress = lock(&self.progress);
        for message in messages {
            progress.offsets.finish(message.ticket());
            progress.bytes_in_hand -= message.size();
        }
        while progress.offsets.pop_finished().is_some() {}
        if std::mem::take(&mut progress.throttled) {
            self.wake.notify_one();
        }
    }

    pub(crate) fn note_committed(&self, offset: i64) {
        let mut progress = lock(&self.progress);
        progress.committed = Some(offset);
        if std::mem::take(&mut progress.anchoring) {
            self.wake.notify_one();
        }
    }

    pub(crate) fn has_unfinished(&self) -> bool {
        lock(&self.progress).offsets.first().is_some()
    }

    pub(crate) fn is_committed(&self) -> bool {
        lock(&self.progress).uncommitted().is_none()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// A partition with its lane and its queue. Dropping it declares the lane lost.
pub(crate) struct Assigned {
    pub(crate) partition: Arc<Partition>,
    pub(crate) lane: Lane<Message>,
    /// Left unpolled when the lane is full. Pausing the partition would throw its contents away.
    queue: Mutex<Option<PartitionQueue<Context>>>,
}

impl Assigned {
    pub(crate) fn new(
        partition: Partition,
        mut queue: PartitionQueue<Context>,
        feed: &Feed<Message>,
    ) -> Self {
        let partition = Arc::new(partition);
        let fetched = Arc::clone(&partition);
        queue.set_nonempty_callback(move || fetched.wake.notify_one());
        let window = feed.prefetch().unwrap_or(feed.window().max(SMALL_MESSAGES_WINDOW));
        Self { partition, lane: feed.lane(window, Settling::ByPrefix), queue: Some(queue).into() }
    }

    /// Moves messages from the queue to the lane, until it is revoked or the gate is paused.
    pub(crate) async fn feed(&self, member: &Member) -> Result<(), SourceError> {
        let mut room = self.lane.room().await;
        while let Some(wanted) = room {
            let (burst, error) = self.poll(wanted, member);
            let more = burst.len() == wanted || burst.is_full() || error.is_some();
            if burst.len() > 0 {
                self.lane.deliver(burst.into_messages());
            } else {
                // The poll may have passed a transaction marker.
                member.commits.request();
            }
            error.map_or(Ok(()), |error| member.judge(&error))?;
            if more {
                tokio::task::coop::consume_budget().await;
            } else {
                self.partition.wake.notified().await;
            }
            room = self.lane.room().await;
        }
        Ok(())
    }

    /// Dropped any later, it could switch off the wake-ups of the partition's next assignment.
    pub(crate) fn drop_queue(&self) {
        lock(&self.queue).take();
    }

    fn poll(&self, wanted: usize, member: &Member) -> (Burst, Option<KafkaError>) {
        let mut burst = Burst::new(&self.partition);
        // Held throughout, so that nobody sees a position beyond an offset that is not recorded.
        let mut progress = lock(&self.partition.progress);
        if progress.anchoring || progress.offsets.finished_ahead() >= member.settings.most_ahead {
            progress.throttled = true;
            return (burst, None);
        }
        let (window, queue) = (member.feed.window(), lock(&self.queue));
        let Some(queue) = &*queue else { return (burst, None) };
        while burst.len() < wanted && !burst.is_full() {
            if progress.bytes_in_hand > SMALL_MESSAGES_BYTES
                && progress.offsets.unfinished() >= window
            {
                progress.throttled = true;
                break;
            }
            let polled = match queue.poll(Duration::ZERO) {
                Some(Ok(polled)) => polled,
                other => return (burst, other.and_then(Result::err)),
            };
            let offset = rdkafka::Message::offset(&polled);
            let end = Some(offset.saturating_add(1));
            // A rebalance that pauses the partition in the middle of a poll fetches that one again.
            if std::mem::replace(&mut progress.end, end) == end {
                continue;
            }
            progress.bytes_in_hand += polled.key_len() + polled.payload_len();
            burst.push(progress.offsets.push(offset), &polled);
        }
        (burst, None)
    }
}
