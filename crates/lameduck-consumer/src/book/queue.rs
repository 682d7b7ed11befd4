//! Which message runs next: keys, turns between lanes, batches and retries.

use std::collections::hash_map::Entry;

use tokio::time::Instant;

use super::{BatchTimer, Book, Chain, Job, SlotId, Stage, State};
use crate::{Handback, Message, Settling};

impl<M: Message> Book<M> {
    /// Fills `job`, which must be empty, with what should run next.
    pub(crate) fn start(&mut self, job: &mut Job<M>) -> bool {
        if self.startable() == 0 {
            return false;
        }
        'filling: while job.slots.len() < self.limits.batch_size {
            let Some(first) = self.next_ready() else { break };
            // A batch may hold a run of one key. A retry runs alone, so that one bad message
            // cannot keep failing the others.
            let mut next = Some(first);
            while let Some(id) = next.filter(|_| job.slots.len() < self.limits.batch_size) {
                let failures = self.slots[id].failures;
                if failures > 0 && !job.slots.is_empty() {
                    break 'filling;
                }
                next = self.add_to(job, id);
                if failures > 0 {
                    break 'filling;
                }
            }
        }
        true
    }

    /// Returns the next message of the same key, if it may run too.
    fn add_to(&mut self, job: &mut Job<M>, id: SlotId) -> Option<SlotId> {
        self.set_state(id, State::Running);
        let slot = &self.slots[id];
        if slot.handback != Handback::Impossible {
            let lane = &mut self.lanes[slot.lane];
            lane.furthest_started = lane.furthest_started.max(slot.serial);
        }
        job.attempt = slot.failures.saturating_add(1);
        job.messages.push(slot.message.clone());
        job.slots.push(id);
        slot.later.filter(|&later| self.keeps(later))
    }

    /// At most this many jobs could start now.
    pub(crate) fn startable(&self) -> usize {
        if self.limits.batch_size <= 1 || self.batch == BatchTimer::Due {
            self.ready
        } else {
            self.ready.min(self.unstarted() / self.limits.batch_size)
        }
    }

    pub(super) fn unstarted(&self) -> usize {
        self.slots.len() - self.running - self.retries.len()
    }

    /// Of the two lanes whose turn it is, the less busy goes first, so that a lane of slow messages
    /// cannot come to hold every handler.
    fn next_ready(&mut self) -> Option<SlotId> {
        if self.turns.len() > 1 {
            let running = |turn| self.lanes[self.turns[turn]].running;
            if running(1) < running(0) {
                self.turns.swap(0, 1);
            }
            self.turns.rotate_left(1);
        }
        self.lanes[*self.turns.back()?].ready.front().copied()
    }

    pub(super) fn make_ready(&mut self, id: SlotId) {
        self.set_state(id, State::Ready);
        let slot = &self.slots[id];
        if self.limits.batch_size == 1 {
            return;
        }
        if slot.failures > 0 || self.lanes[slot.lane].stage != Stage::Open {
            self.batch = BatchTimer::Due;
        } else if self.batch == BatchTimer::Idle {
            self.batch = BatchTimer::FlushAt(slot.received + self.limits.linger);
        }
    }

    /// The one place that keeps the queues and counts in step with the messages.
    pub(super) fn set_state(&mut self, id: SlotId, state: State) {
        let slot = &mut self.slots[id];
        let lane = &mut self.lanes[slot.lane];
        match std::mem::replace(&mut slot.state, state) {
            State::Waiting => {}
            State::Ready => {
                // Messages leave from the front, or from very near it.
                if let Some(place) = lane.ready.iter().position(|&ready| ready == id) {
                    lane.ready.remove(place);
                }
                if lane.ready.is_empty()
                    && let Some(turn) = self.turns.iter().rposition(|&turn| turn == slot.lane)
                {
                    self.turns.remove(turn);
                }
                self.ready -= 1;
                if self.ready == 0 {
                    self.batch = BatchTimer::Idle;
                }
            }
            State::Running => {
                lane.running -= 1;
                self.running -= 1;
            }
            State::RetryAt(at) => drop(self.retries.remove(&(at, id))),
        }
        match state {
            State::Waiting => {}
            State::Ready => {
                if lane.ready.is_empty() {
                    self.turns.push_front(slot.lane);
                }
                // One that has been overtaken holds the prefix back.
                if lane.settling == Settling::ByPrefix && slot.serial < lane.furthest_started {
                    lane.ready.push_front(id);
                } else {
                    lane.ready.push_back(id);
                }
                self.ready += 1;
            }
            State::Running => {
                lane.running += 1;
                self.running += 1;
            }
            State::RetryAt(at) => drop(self.retries.insert((at, id))),
        }
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub(crate) fn next_tick(&self) -> Option<Instant> {
        let flush = if let BatchTimer::FlushAt(at) = self.batch { Some(at) } else { None };
        self.retries.first().map(|&(at, _)| at).into_iter().chain(flush).min()
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.retries.first().filter(|&&(at, _)| at <= now) {
            self.make_ready(id);
        }
        if matches!(self.batch, BatchTimer::FlushAt(at) if at <= now) {
            self.batch = BatchTimer::Due;
        }
    }

    /// Puts a new message behind the others of its key.
    pub(super) fn link(&mut self, id: SlotId, key: Option<u64>) {
        self.slots[id].key = key;
        let Some(key) = key else { return };
        let chain = self.keys.entry(key).or_insert(Chain { newest: id, len: 0 });
        chain.len += 1;
        let earlier = std::mem::replace(&mut chain.newest, id);
        if earlier != id {
            self.slots[earlier].later = Some(id);
            self.slots[id].earlier = Some(earlier);
        }
    }

    /// Takes a message out of its key's order. Returns the one that this leaves first.
    pub(super) fn unlink(&mut self, id: SlotId) -> Option<SlotId> {
        let slot = &self.slots[id];
        let (key, earlier, later) = (slot.key?, slot.earlier, slot.later);
        let Entry::Occupied(mut chain) = self.keys.entry(key) else { return None };
        chain.get_mut().len -= 1;
        match (earlier, later) {
            (_, Some(later)) => self.slots[later].earlier = earlier,
            (Some(earlier), None) => chain.get_mut().newest = earlier,
            (None, None) => drop(chain.remove()),
        }
        let Some(earlier) = earlier else { return later };
        self.slots[earlier].later = later;
        None
    }
}
