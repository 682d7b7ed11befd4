//! Bounds what a lane that settles by prefix still owes when it closes.
//!
//! It then finishes every message that came before one it has started. Those of one key run one
//! after another, so later messages may overtake only a few of them.

use super::{Book, SlotId, Stage};
use crate::{Message, Settling};

/// In batches, since one call can take a whole run of a key.
const DEEPEST_KEY: usize = 4;

impl<M: Message> Book<M> {
    /// Queues a new message, or holds it back with all that follow it in its lane.
    pub(super) fn enter(&mut self, id: SlotId, key: Option<u64>) {
        let lane = self.slots[id].lane;
        if self.lanes[lane].fenced.is_empty() && !self.is_too_deep(lane, key) {
            self.place(id, key);
        } else {
            self.lanes[lane].fenced.push_back((id, key));
        }
    }

    /// Lets through what no longer needs holding back.
    pub(super) fn lift_fence(&mut self, lane: usize) {
        while let Some(&(id, key)) = self.lanes.get(lane).and_then(|lane| lane.fenced.front())
            && !self.is_too_deep(lane, key)
        {
            self.lanes[lane].fenced.pop_front();
            self.place(id, key);
        }
    }

    fn is_too_deep(&self, index: usize, key: Option<u64>) -> bool {
        let lane = &self.lanes[index];
        // A failing message must hold up its own key alone, and ends the prefix anyway.
        if lane.settling != Settling::ByPrefix || lane.stage != Stage::Open || lane.failing > 0 {
            return false;
        }
        // Only the end of a message of this lane lifts its fence.
        key.and_then(|key| self.keys.get(&key)).is_some_and(|chain| {
            chain.len >= DEEPEST_KEY * self.limits.batch_size
                && self.slots[chain.newest].lane == index
        })
    }

    fn place(&mut self, id: SlotId, key: Option<u64>) {
        self.link(id, key);
        if self.slots[id].earlier.is_none() {
            self.make_ready(id);
        }
    }
}
