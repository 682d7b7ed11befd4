//! What is finished and what is given back, when a lane closes or the consumer stops.

use super::{BatchTimer, Book, Phase, SlotId, Stage, State};
use crate::{Handback, Message, Outcome, Settling};

impl<M: Message> Book<M> {
    pub(crate) fn advance(&mut self, phase: Phase) {
        if self.phase == Phase::Running {
            self.flush_open_batch();
        }
        self.phase = self.phase.max(phase);
        self.advance_lanes(Stage::Closing, |_| true);
    }

    /// A batch that was only waiting to fill up counts as accepted.
    fn flush_open_batch(&mut self) {
        if self.unstarted() >= self.limits.batch_size {
            return;
        }
        for (_, slot) in &mut self.slots {
            slot.handback = slot.handback.max(Handback::Costly);
        }
    }

    /// Whether a message that is not running should still run.
    pub(super) fn keeps(&self, id: SlotId) -> bool {
        let slot = &self.slots[id];
        let lane = &self.lanes[slot.lane];
        if lane.stage == Stage::Open {
            return true;
        }
        if self.phase >= Phase::Deserted {
            return false;
        }
        if slot.handback == Handback::Impossible {
            return true;
        }
        if lane.stage == Stage::Lost || lane.bars(slot.serial, slot.key) {
            return false;
        }
        self.fills_gap(id) || (slot.handback == Handback::Costly && self.phase < Phase::Expiring)
    }

    /// Where only a prefix can be acknowledged, skipping such a message repeats those after it.
    fn fills_gap(&self, id: SlotId) -> bool {
        let (slot, lane) = (&self.slots[id], &self.lanes[self.slots[id].lane]);
        lane.settling == Settling::ByPrefix
            && slot.serial < lane.furthest_started.min(lane.first_given_back)
    }

    /// Gives back whatever should no longer run, and interrupts the backoffs of closing lanes.
    pub(super) fn sweep(&mut self) {
        for id in self.in_arrival_order() {
            // Giving one message back can take the later ones of its key with it.
            let Some(slot) = self.slots.get(id) else { continue };
            if self.lanes[slot.lane].stage == Stage::Open {
                continue;
            }
            let retries_on = self.phase == Phase::Running && slot.handback == Handback::Impossible;
            match slot.state {
                State::Running if self.phase < Phase::Abandoned => {}
                State::RetryAt(_) if retries_on => {}
                State::RetryAt(_) => self.reprieve_or_give_back(id),
                State::Ready if self.keeps(id) => self.batch = BatchTimer::Due,
                State::Waiting if self.keeps(id) => {}
                _ => self.retire(id, Outcome::GiveBack),
            }
        }
    }

    /// A failing message goes back. If that would lose it or repeat others, it first gets one more
    /// try, at once.
    pub(super) fn reprieve_or_give_back(&mut self, id: SlotId) {
        let repeats_others = self.fills_gap(id) && self.phase < Phase::Expiring;
        let deserves = self.slots[id].handback == Handback::Impossible || repeats_others;
        if !deserves || self.slots[id].reprieved || !self.keeps(id) {
            return self.retire(id, Outcome::GiveBack);
        }
        let slot = &mut self.slots[id];
        slot.reprieved = true;
        if slot.earlier.is_none() {
            self.make_ready(id);
        }
    }

    pub(crate) fn end_intake(&mut self) {
        self.intake_ended = true;
    }

    /// Whether handlers that are idle now will never be needed again.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.intake_ended && self.slots.len() == self.running
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.intake_ended && self.held == 0
    }
}
