use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use lameduck::lock;
use lameduck_consumer::{
    Feed, Handback, Lane, Outcome, Session, Settlement, Settling, Source, SourceError,
};
use tokio::sync::Notify;

use crate::Item;

/// A queue in memory. Give a clone to [`Consumer::new`](crate::Consumer::new), and keep one to push
/// to and look into. Several consumers can share it. See the [crate's example](crate).
pub struct MemoryQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    items: Mutex<Items<T>>,
    arrived: Notify,
    handback: Handback,
}

struct Items<T> {
    pushed: u64,
    waiting: BTreeMap<u64, Arc<T>>,
    acked: Vec<Arc<T>>,
    dead_lettered: Vec<Arc<T>>,
}

impl<T> MemoryQueue<T> {
    /// An empty queue that takes back what a consumer did not finish, as RabbitMQ does.
    pub fn new() -> Self {
        Self::with(Handback::Free)
    }

    /// An empty queue that delivers each item once at most, as core NATS does: a consumer gets all
    /// that is pushed at once, and what it does not finish is lost.
    pub fn without_redelivery() -> Self {
        Self::with(Handback::Impossible)
    }

    fn with(handback: Handback) -> Self {
        let items =
            Items { pushed: 0, waiting: BTreeMap::new(), acked: vec![], dead_lettered: vec![] };
        Self(Arc::new(Shared { items: Mutex::new(items), arrived: Notify::new(), handback }))
    }

    /// Adds an item at the back.
    pub fn push(&self, value: T) {
        let mut items = lock(&self.0.items);
        let number = items.pushed;
        items.pushed += 1;
        items.waiting.insert(number, Arc::new(value));
        self.0.arrived.notify_waiters();
    }

    fn take(&self, most: usize) -> Vec<Item<T>> {
        let (mut items, handback) = (lock(&self.0.items), self.0.handback);
        let first = std::iter::from_fn(|| items.waiting.pop_first()).take(most);
        first.map(|(number, value)| Item { number, value, handback }).collect()
    }
}

impl<T: Clone> MemoryQueue<T> {
    /// What the next consumer would get, in the order it was pushed.
    pub fn waiting(&self) -> Vec<T> {
        values(lock(&self.0.items).waiting.values())
    }

    /// What was acknowledged, in that order.
    pub fn acked(&self) -> Vec<T> {
        values(&lock(&self.0.items).acked)
    }

    /// What was dead-lettered, in that order.
    pub fn dead_lettered(&self) -> Vec<T> {
        values(&lock(&self.0.items).dead_lettered)
    }
}

fn values<'a, T: Clone + 'a>(items: impl IntoIterator<Item = &'a Arc<T>>) -> Vec<T> {
    items.into_iter().map(|value| T::clone(value)).collect()
}

impl<T: Send + Sync + 'static> Source for MemoryQueue<T> {
    type Message = Item<T>;
    type Session = Subscription<T>;

    async fn open(&mut self, feed: Feed<Item<T>>) -> Result<Subscription<T>, SourceError> {
        let pushes_all = self.0.handback == Handback::Impossible;
        let window = if pushes_all { usize::MAX } else { feed.window() };
        Ok(Subscription { queue: self.clone(), lane: feed.lane(window, Settling::OneByOne) })
    }
}

/// One consumer's link to its queue.
#[derive(Debug)]
pub struct Subscription<T: Send + Sync + 'static> {
    queue: MemoryQueue<T>,
    lane: Lane<Item<T>>,
}

impl<T: Send + Sync + 'static> Session for Subscription<T> {
    type Message = Item<T>;

    async fn receive(&self) -> Result<(), SourceError> {
        let Self { queue, lane } = self;
        while let Some(room) = lane.room().await {
            let arrived = queue.0.arrived.notified();
            let items = queue.take(room);
            if items.is_empty() {
                tokio::select! { () = arrived => {}, () = lane.feed().paused() => {} }
            }
            lane.deliver(items);
            // A handler that always requeues must not keep the thread.
            tokio::task::yield_now().await;
        }
        if queue.0.handback == Handback::Impossible {
            lane.deliver(queue.take(usize::MAX));
        }
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Item<T>>]) -> Result<(), SourceError> {
        let mut items = lock(&self.queue.0.items);
        for Settlement { message, outcome, .. } in settled {
            let value = Arc::clone(&message.value);
            match outcome {
                Outcome::Ack => items.acked.push(value),
                Outcome::DeadLetter => items.dead_lettered.push(value),
                _ if message.handback == Handback::Impossible => {}
                Outcome::Requeue | Outcome::GiveBack => {
                    items.waiting.insert(message.number, value);
                    self.queue.0.arrived.notify_waiters();
                }
            }
        }
        Ok(())
    }
}

impl<T> FromIterator<T> for MemoryQueue<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let queue = Self::new();
        values.into_iter().for_each(|value| queue.push(value));
        queue
    }
}

impl<T> Default for MemoryQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for MemoryQueue<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for MemoryQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = lock(&self.0.items).waiting.len();
        f.debug_struct("MemoryQueue").field("waiting", &waiting).finish_non_exhaustive()
    }
}
