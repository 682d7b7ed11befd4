use std::{fmt, sync::Arc};

use tokio::time::Instant;

use crate::{Message, book::Book, engine::Engine};

/// A [`Session`](crate::Session)'s link to the engine. See [`Source`](crate::Source) for an example.
pub struct Feed<M>(pub(crate) Arc<Engine<M>>);

impl<M: Message> Feed<M> {
    /// Opens a lane that holds up to `window` messages at a time.
    pub fn lane(&self, window: usize, settling: Settling) -> Lane<M> {
        Lane { feed: self.clone(), id: self.0.update(|book| book.add_lane(window, settling)) }
    }

    /// How many messages to keep in hand: the user's [`prefetch`](Self::prefetch), or else half as
    /// many again as can run at once.
    pub fn window(&self) -> usize {
        self.0.options.limits.window()
    }

    /// How many messages can run at once.
    pub fn capacity(&self) -> usize {
        self.0.options.limits.capacity()
    }

    /// The prefetch, if the user set one.
    pub fn prefetch(&self) -> Option<usize> {
        self.0.options.limits.prefetch
    }

    /// Whether the user asked for an order, so that a peer must not get later messages while
    /// earlier ones still run here.
    pub fn is_ordered(&self) -> bool {
        self.0.options.is_ordered()
    }

    /// Whether messages run one at a time, so that the user may rely on their order unasked.
    pub fn is_sequential(&self) -> bool {
        self.0.options.is_sequential()
    }

    /// The name that the gate was added under.
    pub fn gate_name(&self) -> &str {
        self.0.started().cx.name()
    }

    /// Resolves when the gate is paused.
    pub async fn paused(&self) {
        self.0.paused.cancelled().await;
    }

    /// Resolves when the close phase begins, or the gate's own deadline has passed.
    pub async fn closing(&self) {
        self.0.closing.cancelled().await;
    }

    /// Whether the gate is paused.
    pub fn is_paused(&self) -> bool {
        self.0.paused.is_cancelled()
    }

    /// Records messages that could not be taken and will not come again. The stop is then unclean.
    pub fn count_lost(&self, count: u64) {
        let total = self.0.update(|book| book.count_lost(count));
        self.0.started().meters.overflowed(count);
        // Each time the number doubles, so that a flood of messages is no flood of logs.
        if (total - count).checked_ilog2() != total.checked_ilog2() {
            tracing::error!(gate = self.gate_name(), lost = total, "messages had to be dropped");
        }
    }

    /// Resolves as soon as `check` finds something. It runs again whenever a lane has changed.
    async fn until<T>(&self, check: impl Fn(&Book<M>) -> Option<T>) -> T {
        loop {
            let changed = self.0.lanes.notified();
            if let Some(found) = self.0.read(&check) {
                return found;
            }
            changed.await;
        }
    }
}

/// How a broker takes acknowledgements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settling {
    /// Each message on its own, or none at all.
    OneByOne,
    /// Only in the order of arrival. When the lane closes, the engine therefore finishes every
    /// message that came before one it has started. [`Prefix`](crate::Prefix) keeps that order.
    ByPrefix,
}

/// A group of messages that is limited, revoked and lost as one: a subscription, or a partition.
///
/// Dropping it declares it lost. Its waiting messages are forgotten, since the broker will deliver
/// them again, and the settlements of its running ones are discarded.
pub struct Lane<M: Message> {
    feed: Feed<M>,
    id: LaneId,
}

/// Tells one [`Lane`] from every other that its consumer ever had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId {
    pub(crate) index: usize,
    pub(crate) serial: u64,
}

impl<M: Message> Lane<M> {
    /// What this lane's [settlements](crate::Settlement) carry.
    pub fn id(&self) -> LaneId {
        self.id
    }

    /// The feed that it belongs to.
    pub fn feed(&self) -> &Feed<M> {
        &self.feed
    }

    /// Hands messages to the engine, in their order of arrival. Each gets exactly one settlement,
    /// even if it came after the pause, unless the lane is lost.
    ///
    /// Nothing is refused, so stay within [`room`](Self::room) to bound memory. Delivering many at
    /// once is much cheaper than one at a time.
    pub fn deliver(&self, messages: impl IntoIterator<Item = M>) {
        let engine = &self.feed.0;
        // Before the lock, since the iterator and the key function are not ours.
        let keyed: Vec<_> = messages.into_iter().map(|m| (engine.options.key(&m), m)).collect();
        let now = Instant::now();
        engine.update(|book| {
            keyed.into_iter().for_each(|(key, message)| book.admit(self.id, message, key, now));
        });
    }

    /// Waits until the lane can take more messages, and says how many. `None` once it is paused or
    /// revoked.
    ///
    /// Failing messages widen the window, so that they do not hold up the others. It can double,
    /// or grow by 256 if that is more.
    pub async fn room(&self) -> Option<usize> {
        self.room_for(1).await
    }

    /// Like [`room`](Self::room), but waits until at least `least` messages fit.
    pub async fn room_for(&self, least: usize) -> Option<usize> {
        let enough = |book: &Book<M>| match book.room(self.id) {
            (_, false) => Some(None),
            (room, true) => (room >= least).then_some(Some(room)),
        };
        self.feed.until(enough).await
    }

    /// How many more messages fit right now, whether or not the lane is paused.
    pub fn room_now(&self) -> usize {
        self.feed.0.read(|book| book.room(self.id).0)
    }

    /// Closes this lane alone, as the shutdown would. Await [`settled`](Self::settled) next.
    pub fn revoke(&self) {
        self.feed.0.update(|book| book.revoke(self.id));
        self.feed.0.lanes.notify_waiters();
    }

    /// Resolves when everything delivered so far has been through
    /// [`Session::settle`](crate::Session::settle).
    pub async fn settled(&self) {
        self.feed.until(|book| (book.held_in(self.id) == 0).then_some(())).await;
    }
}

impl<M: Message> Drop for Lane<M> {
    fn drop(&mut self) {
        self.feed.0.update(|book| book.drop_lane(self.id));
    }
}

impl<M> Clone for Feed<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M> fmt::Debug for Feed<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

impl<M: Message> fmt::Debug for Lane<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lane").field(&self.id).finish()
    }
}
