//! Lanes: the groups in which messages are limited, revoked and lost.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Book, Phase, SlotId};
use crate::{LaneId, Message, Settling};

/// A failing message stays in hand, so it widens its lane's window instead of holding up the
/// messages behind it. This bounds the widening of a small window, and with it memory.
const FAILING_ALLOWANCE: usize = 256;

pub(super) struct LaneState {
    pub(super) id: LaneId,
    pub(super) settling: Settling,
    pub(super) stage: Stage,
    pub(super) ready: VecDeque<SlotId>,
    /// Held back with their keys, behind a key that has too many waiting.
    pub(super) fenced: VecDeque<(SlotId, Option<u64>)>,
    pub(super) held: usize,
    pub(super) running: usize,
    pub(super) failing: usize,
    pub(super) furthest_started: u64,
    pub(super) first_given_back: u64,
    /// The first message of each key that was given back. Later ones must not overtake it.
    barred_from: HashMap<u64, u64>,
    window: usize,
    /// Whether the source still has its handle.
    owned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Open,
    /// Paused or revoked: it starts only what is owed.
    Closing,
    /// Its connection or assignment is gone, so its settlements are stale.
    Lost,
}

impl LaneState {
    pub(super) fn note_given_back(&mut self, serial: u64, key: Option<u64>) {
        self.first_given_back = self.first_given_back.min(serial);
        if let Some(key) = key {
            let first = self.barred_from.entry(key).or_insert(serial);
            *first = serial.min(*first);
        }
    }

    pub(super) fn bars(&self, serial: u64, key: Option<u64>) -> bool {
        key.and_then(|key| self.barred_from.get(&key)).is_some_and(|&first| first < serial)
    }
}

impl<M: Message> Book<M> {
    pub(crate) fn add_lane(&mut self, window: usize, settling: Settling) -> LaneId {
        self.serial += 1;
        let id = LaneId { index: self.lanes.vacant_key(), serial: self.serial };
        self.lanes.insert(LaneState {
            id,
            settling,
            stage: if self.phase == Phase::Running { Stage::Open } else { Stage::Closing },
            ready: VecDeque::new(),
            fenced: VecDeque::new(),
            held: 0,
            running: 0,
            failing: 0,
            furthest_started: 0,
            first_given_back: u64::MAX,
            barred_from: HashMap::default(),
            window,
            owned: true,
        });
        id
    }

    /// How many more messages the lane can take, and whether it still wants any.
    pub(crate) fn room(&self, lane: LaneId) -> (usize, bool) {
        let lane = &self.lanes[lane.index];
        let widening = lane.failing.min(lane.window.max(FAILING_ALLOWANCE));
        (lane.window.saturating_add(widening).saturating_sub(lane.held), lane.stage == Stage::Open)
    }

    pub(crate) fn held_in(&self, lane: LaneId) -> usize {
        self.lanes[lane.index].held
    }

    pub(crate) fn revoke(&mut self, lane: LaneId) {
        self.advance_lanes(Stage::Closing, |id| id == lane);
    }

    pub(crate) fn drop_lane(&mut self, lane: LaneId) {
        self.advance_lanes(Stage::Lost, |id| id == lane);
        self.lanes[lane.index].owned = false;
        self.forget_if_unused(lane.index);
    }

    pub(crate) fn lose_all_lanes(&mut self) {
        self.advance_lanes(Stage::Lost, |_| true);
    }

    pub(super) fn advance_lanes(&mut self, stage: Stage, chosen: impl Fn(LaneId) -> bool) {
        let mut affected = Vec::new();
        for (index, lane) in self.lanes.iter_mut().filter(|(_, lane)| chosen(lane.id)) {
            lane.stage = lane.stage.max(stage);
            affected.extend((lane.held > 0).then_some(index));
        }
        if affected.is_empty() {
            return;
        }
        affected.into_iter().for_each(|lane| self.lift_fence(lane));
        for settlement in std::mem::take(&mut self.settlements) {
            if self.lanes[settlement.lane.index].stage == Stage::Lost {
                self.account(&settlement, false);
            } else {
                self.settlements.push(settlement);
            }
        }
        self.sweep();
    }

    pub(super) fn forget_if_unused(&mut self, lane: usize) {
        if self.lanes[lane].held == 0 && !self.lanes[lane].owned {
            self.lanes.remove(lane);
        }
    }
}
