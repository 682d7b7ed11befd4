//! Every message in hand, and what may happen to it next. No I/O, no clock, no locks.

mod closing;
mod fence;
mod lanes;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use lameduck::{Summary, Unfinished};
use slab::Slab;
use tokio::time::Instant;

use self::lanes::{LaneState, Stage};
use crate::{Handback, LaneId, Message, Outcome, Settlement, Settling, Verdict, options::Limits};

type SlotId = usize;

pub(crate) struct Book<M> {
    limits: Limits,
    slots: Slab<Slot<M>>,
    lanes: Slab<LaneState>,
    /// The lanes that have a message ready, in the order of their turns.
    turns: VecDeque<usize>,
    keys: HashMap<u64, Chain>,
    retries: BTreeSet<(Instant, SlotId)>,
    /// What the source has yet to be told.
    settlements: Vec<Settlement<M>>,
    batch: BatchTimer,
    phase: Phase,
    intake_ended: bool,
    /// Numbers both messages and lanes.
    serial: u64,
    ready: usize,
    running: usize,
    failing: usize,
    /// Slots, and settlements that the source has not finished with.
    held: usize,
    summary: Summary,
}

struct Slot<M> {
    message: M,
    lane: usize,
    serial: u64,
    received: Instant,
    state: State,
    handback: Handback,
    failures: u32,
    /// Whether it has had the one retry that a message can get during the drain.
    reprieved: bool,
    key: Option<u64>,
    /// The messages of the same key that came just before and just after.
    earlier: Option<SlotId>,
    later: Option<SlotId>,
}

/// The messages of one key, linked through their slots.
struct Chain {
    newest: SlotId,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// In no queue: behind an earlier message of its key or a fence, or about to be placed.
    Waiting,
    Ready,
    Running,
    RetryAt(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BatchTimer {
    Idle,
    FlushAt(Instant),
    Due,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    Paused,
    /// Too close to the deadline to start what could be given back.
    Expiring,
    /// Nobody is left to start anything.
    Deserted,
    /// Past the deadline: running work has been given up on too.
    Abandoned,
}

/// One call of a handler: a message, or a batch.
pub(crate) struct Job<M> {
    pub(crate) messages: Vec<M>,
    pub(crate) attempt: u32,
    slots: Vec<SlotId>,
}

impl<M> Job<M> {
    pub(crate) fn new() -> Self {
        Self { messages: Vec::new(), attempt: 0, slots: Vec::new() }
    }
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Judged(Verdict),
    Failed,
    /// It stopped at a checkpoint.
    Interrupted,
}

impl<M: Message> Book<M> {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            slots: Slab::new(),
            lanes: Slab::new(),
            turns: VecDeque::new(),
            keys: HashMap::default(),
            retries: BTreeSet::new(),
            settlements: Vec::new(),
            batch: BatchTimer::Idle,
            phase: Phase::Running,
            intake_ended: false,
            serial: 0,
            ready: 0,
            running: 0,
            failing: 0,
            held: 0,
            summary: Summary::default(),
        }
    }

    pub(crate) fn admit(&mut self, lane: LaneId, message: M, key: Option<u64>, now: Instant) {
        self.serial += 1;
        self.held += 1;
        self.lanes[lane.index].held += 1;
        let id = self.slots.insert(Slot {
            handback: message.handback(),
            message,
            lane: lane.index,
            serial: self.serial,
            received: now,
            state: State::Waiting,
            failures: 0,
            reprieved: false,
            key: None,
            earlier: None,
            later: None,
        });
        if self.lanes[lane.index].stage == Stage::Open {
            return self.enter(id, key);
        }
        self.link(id, key);
        if !self.keeps(id) {
            self.remove(id, Outcome::GiveBack);
        } else if self.slots[id].earlier.is_none() {
            self.make_ready(id);
        }
    }

    pub(crate) fn finish(&mut self, job: &mut Job<M>, end: End, now: impl Fn() -> Instant) {
        if self.phase == Phase::Abandoned {
            return job.slots.clear();
        }
        let alone = job.slots.len() == 1;
        for id in job.slots.drain(..) {
            let lane = self.slots[id].lane;
            self.set_state(id, State::Waiting);
            match self.outcome(id, end, alone) {
                Some(outcome) => self.retire(id, outcome),
                None => self.retry(id, end, now()),
            }
            self.lift_fence(lane);
        }
    }

    /// What to tell the broker, or `None` to try again in place.
    fn outcome(&self, id: SlotId, end: End, alone: bool) -> Option<Outcome> {
        let slot = &self.slots[id];
        let lane = &self.lanes[slot.lane];
        let can_requeue =
            lane.settling == Settling::OneByOne && slot.handback != Handback::Impossible;
        // A batch's failure may be another message's fault.
        let spent = alone && self.limits.max_attempts.is_some_and(|max| slot.failures >= max - 1);
        match end {
            End::Judged(Verdict::Ack) => Some(Outcome::Ack),
            End::Judged(Verdict::DeadLetter) => Some(Outcome::DeadLetter),
            End::Judged(Verdict::Requeue) if can_requeue => Some(Outcome::Requeue),
            End::Failed if alone && can_requeue && slot.message.has_attempt_limit() => {
                Some(Outcome::Requeue)
            }
            End::Failed if spent => Some(Outcome::DeadLetter),
            _ => None,
        }
    }

    fn retry(&mut self, id: SlotId, end: End, now: Instant) {
        let slot = &mut self.slots[id];
        let lane = &mut self.lanes[slot.lane];
        if slot.failures == 0 {
            lane.failing += 1;
            self.failing += 1;
        }
        slot.failures = slot.failures.saturating_add(1);

        let irreplaceable = slot.handback == Handback::Impossible;
        let in_service =
            self.phase == Phase::Running && (lane.stage == Stage::Open || irreplaceable);
        if !in_service {
            // It would only stop at the same checkpoint again.
            slot.reprieved |= end == End::Interrupted && !irreplaceable;
            return self.reprieve_or_give_back(id);
        }
        // The later messages of a key in a failed batch wait for the first again.
        if slot.earlier.is_none() {
            let at = now + self.limits.backoff.after(slot.failures);
            self.set_state(id, State::RetryAt(at));
        }
    }

    /// Takes a message out of the book, and lets the next of its key have its turn.
    fn retire(&mut self, id: SlotId, outcome: Outcome) {
        let mut next = self.remove(id, outcome);
        while let Some(id) = next.filter(|&id| self.slots[id].state == State::Waiting) {
            if self.keeps(id) {
                return self.make_ready(id);
            }
            next = self.remove(id, Outcome::GiveBack);
        }
    }

    /// Returns the message that this leaves first in its key.
    fn remove(&mut self, id: SlotId, outcome: Outcome) -> Option<SlotId> {
        self.set_state(id, State::Waiting);
        let new_first = self.unlink(id);
        let slot = self.slots.remove(id);
        let lane = &mut self.lanes[slot.lane];
        if slot.failures > 0 {
            lane.failing -= 1;
            self.failing -= 1;
        }
        if outcome == Outcome::GiveBack {
            lane.note_given_back(slot.serial, slot.key);
        }
        let settlement = Settlement { message: slot.message, lane: lane.id, outcome };
        if lane.stage == Stage::Lost {
            self.account(&settlement, false);
        } else {
            self.settlements.push(settlement);
        }
        new_first
    }

    /// Moves the waiting settlements into `batch`, which must be empty.
    pub(crate) fn take_settlements(&mut self, batch: &mut Vec<Settlement<M>>) {
        std::mem::swap(&mut self.settlements, batch);
    }

    /// Stops counting a message, once the broker has been `told` of it or cannot be.
    pub(crate) fn account(&mut self, settlement: &Settlement<M>, told: bool) {
        let done = matches!(settlement.outcome, Outcome::Ack | Outcome::DeadLetter);
        let comes_back = || settlement.message.handback() != Handback::Impossible;
        let counter = if done && (told || !comes_back()) {
            &mut self.summary.finished
        } else if comes_back() {
            &mut self.summary.returned
        } else {
            &mut self.summary.lost
        };
        *counter += 1;
        self.held -= 1;
        self.lanes[settlement.lane.index].held -= 1;
        self.forget_if_unused(settlement.lane.index);
    }

    /// For messages that there was no room for. Returns how many are lost in all.
    pub(crate) fn count_lost(&mut self, count: u64) -> u64 {
        self.summary.lost += count;
        self.summary.lost
    }

    pub(crate) fn has_settlements(&self) -> bool {
        !self.settlements.is_empty()
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn failing(&self) -> usize {
        self.failing
    }

    /// The messages whose lease must not run out.
    pub(crate) fn leased(&self) -> Vec<M> {
        let slots = self.slots.iter().map(|(_, slot)| slot);
        let current = slots.filter(|slot| self.lanes[slot.lane].stage != Stage::Lost);
        current.map(|slot| slot.message.clone()).collect()
    }

    /// The name of a running job's first message.
    pub(crate) fn name_of(&self, job: &Job<M>) -> Option<String> {
        let first = job.slots.first().filter(|_| self.phase < Phase::Abandoned)?;
        Some(self.slots[*first].message.name().to_string())
    }

    pub(crate) fn note_failure(&self, job: &Job<M>, reason: &str) {
        if self.phase < Phase::Abandoned {
            job.slots.iter().for_each(|&id| self.slots[id].message.note_failure(reason));
        }
    }

    pub(crate) fn summary(&self, now: Instant) -> Summary {
        let mut summary = self.summary.clone();
        summary.unfinished.extend(self.in_arrival_order().into_iter().map(|id| {
            let slot = &self.slots[id];
            Unfinished { name: slot.message.name().to_string(), age: now - slot.received }
        }));
        summary
    }

    fn in_arrival_order(&self) -> Vec<SlotId> {
        let mut ids: Vec<_> = self.slots.iter().map(|(id, _)| id).collect();
        ids.sort_unstable_by_key(|&id| self.slots[id].serial);
        ids
    }
}
