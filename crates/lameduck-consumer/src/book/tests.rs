//! Random histories of deliveries, completions, failures, revokes and stops.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::Watermark;

#[derive(Clone, Copy, Debug)]
struct Note {
    id: u64,
    lane: LaneId,
    key: Option<u64>,
    handback: Handback,
}

impl Message for Note {
    fn name(&self) -> impl Display {
        self.id
    }

    fn handback(&self) -> Handback {
        self.handback
    }
}

#[derive(Clone, Debug)]
enum Event {
    Deliver { lane: usize, key: Option<u64>, handback: Handback },
    Start,
    Finish { job: usize, end: End },
    Settle,
    Wait,
    Revoke { lane: usize },
    Lose { lane: usize },
    Advance(Phase),
}

fn events(
    ends: &'static [End],
    handbacks: &'static [Handback],
) -> impl Strategy<Value = Vec<Event>> {
    use proptest::{collection::vec, option, sample::select};
    let deliver = (0..2usize, option::of(0..3u64), select(handbacks));
    let phases = &[Phase::Paused, Phase::Expiring][..];
    let event = prop_oneof![
        30 => deliver.prop_map(|(lane, key, handback)| Event::Deliver { lane, key, handback }),
        25 => Just(Event::Start),
        25 => (0..8usize, select(ends)).prop_map(|(job, end)| Event::Finish { job, end }),
        8 => Just(Event::Settle),
        8 => Just(Event::Wait),
        1 => (0..2usize).prop_map(|lane| Event::Revoke { lane }),
        1 => (0..2usize).prop_map(|lane| Event::Lose { lane }),
        1 => select(phases).prop_map(Event::Advance),
    ];
    vec(event, 0..150)
}

/// The book, and a record kept outside it of what really happened.
struct World {
    book: Book<Note>,
    settling: Settling,
    now: Instant,
    lanes: [LaneId; 2],
    jobs: Vec<Job<Note>>,
    delivered: Vec<Note>,
    done: BTreeSet<u64>,
    told: BTreeMap<u64, Outcome>,
}

impl World {
    fn new(batch_size: usize, settling: Settling) -> Self {
        let linger = Duration::from_secs(1);
        let mut book = Book::new(Limits { batch_size, linger, ..Limits::default() });
        let lanes = [(); 2].map(|()| book.add_lane(8, settling));
        let (done, told) = Default::default();
        Self {
            book,
            settling,
            now: Instant::now(),
            lanes,
            jobs: vec![],
            delivered: vec![],
            done,
            told,
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Deliver { lane, key, handback } => {
                let note =
                    Note { id: self.delivered.len() as u64, lane: self.lanes[lane], key, handback };
                self.delivered.push(note);
                self.book.admit(note.lane, note, key, self.now);
            }
            Event::Start => drop(self.start()),
            Event::Finish { job, end } if !self.jobs.is_empty() => {
                let mut job = self.jobs.remove(job % self.jobs.len());
                if end == End::Judged(Verdict::Ack) {
                    for note in &job.messages {
                        assert!(self.done.insert(note.id), "{note:?} was done twice");
                    }
                }
                self.book.finish(&mut job, end, || self.now);
            }
            Event::Finish { .. } => {}
            Event::Settle => self.settle(),
            Event::Wait => {
                self.now += Duration::from_secs(3);
                self.book.tick(self.now);
            }
            Event::Revoke { lane } => self.book.revoke(self.lanes[lane]),
            Event::Lose { lane } => {
                self.book.drop_lane(self.lanes[lane]);
                self.lanes[lane] = self.book.add_lane(8, self.settling);
            }
            Event::Advance(phase) => self.book.advance(phase),
        }
    }

    fn start(&mut self) -> bool {
        let mut job = Job::new();
        if !self.book.start(&mut job) {
            return false;
        }
        assert!((1..=self.book.limits.batch_size).contains(&job.messages.len()));
        for (place, note) in job.messages.iter().enumerate().filter(|(_, n)| n.key.is_some()) {
            let mut running = self.jobs.iter().flat_map(|job| &job.messages);
            assert!(running.all(|other| other.key != note.key), "{note:?} ran beside its key");
            let earlier = self.delivered[..note.id as usize].iter();
            for earlier in earlier.filter(|e| (e.key, e.lane) == (note.key, note.lane)) {
                let in_turn = self.done.contains(&earlier.id)
                    || job.messages[..place].iter().any(|before| before.id == earlier.id);
                // Running out of order is the lesser harm only if the message would be lost.
                assert!(in_turn || note.handback == Handback::Impossible, "{note:?} overtook");
            }
        }
        self.jobs.push(job);
        true
    }

    fn settle(&mut self) {
        let mut batch = Vec::new();
        self.book.take_settlements(&mut batch);
        for settlement in &batch {
            let Settlement { message: note, lane, outcome } = *settlement;
            assert!(self.lanes.contains(&lane) && lane == note.lane, "{note:?} is stale");
            assert!(outcome != Outcome::Ack || self.done.contains(&note.id), "{note:?} not done");
            assert_ne!(outcome, Outcome::DeadLetter);
            assert!(self.told.insert(note.id, outcome).is_none(), "{note:?} was settled twice");
            self.book.account(settlement, true);
        }
    }

    /// Stops without the clock moving, so any wait for a timer fails the test.
    fn stop(&mut self, phase: Phase) {
        self.book.advance(phase);
        self.book.end_intake();
        while self.start() || !self.jobs.is_empty() {
            self.apply(Event::Finish { job: 0, end: End::Judged(Verdict::Ack) });
        }
        self.settle();
        assert!(self.book.is_settled() && self.book.is_exhausted());
        assert!(self.book.keys.is_empty() && self.book.turns.is_empty());
        assert_eq!((self.book.failing, self.book.lanes.len()), (0, 2));
        let Summary { finished, returned, lost, .. } = self.book.summary;
        assert_eq!(finished + returned + lost, self.delivered.len() as u64);
    }

    fn of_current_lanes(&self) -> impl Iterator<Item = &Note> {
        self.delivered.iter().filter(|note| self.lanes.contains(&note.lane))
    }
}

const SUCCESS: End = End::Judged(Verdict::Ack);
const ANY_END: &[End] = &[SUCCESS, SUCCESS, End::Failed, End::Interrupted];
const ANY_HANDBACK: &[Handback] = &[Handback::Free, Handback::Costly, Handback::Impossible];

#[test]
fn a_hot_key_leaves_only_a_few_messages_owed() {
    let mut world = World::new(1, Settling::ByPrefix);
    let deliver = |key| Event::Deliver { lane: 0, key: Some(key), handback: Handback::Free };
    (0..100).for_each(|id| world.apply(deliver(if id % 2 == 0 { 0 } else { id })));
    while world.start() {}
    world.stop(Phase::Paused);
    assert_eq!(world.done, (0..8).collect());
}

#[test]
fn a_passing_failure_does_not_repeat_the_messages_behind_it() {
    let mut world = World::new(1, Settling::ByPrefix);
    for end in [End::Failed, SUCCESS] {
        world.apply(Event::Deliver { lane: 0, key: None, handback: Handback::Free });
        world.start();
        world.apply(Event::Finish { job: 0, end });
    }
    world.stop(Phase::Paused);
    assert_eq!(world.done, (0..2).collect());
}

proptest! {
    #![proptest_config(Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn only_finished_messages_are_acked_and_all_are_accounted_for(
        events in events(ANY_END, ANY_HANDBACK),
        batch_size in 1..4usize,
        by_prefix: bool,
        abandon: bool,
    ) {
        let settling = if by_prefix { Settling::ByPrefix } else { Settling::OneByOne };
        let mut world = World::new(batch_size, settling);
        events.into_iter().for_each(|event| world.apply(event));
        world.stop(if abandon { Phase::Abandoned } else { Phase::Paused });
        for note in world.of_current_lanes() {
            let acked = world.told[&note.id] == Outcome::Ack;
            prop_assert!(abandon || acked == world.done.contains(&note.id));
        }
    }

    #[test]
    fn left_alone_every_message_gets_its_turn(
        events in events(ANY_END, &[Handback::Free]),
        batch_size in 1..3usize,
    ) {
        let mut world = World::new(batch_size, Settling::ByPrefix);
        let stops = |event: &Event| matches!(event, Event::Revoke { .. } | Event::Advance(_));
        events.into_iter().filter(|event| !stops(event)).for_each(|event| world.apply(event));
        for _ in 0..2 * world.delivered.len() + 8 {
            world.apply(Event::Wait);
            world.start();
            world.apply(Event::Finish { job: 0, end: SUCCESS });
        }
        prop_assert!(world.of_current_lanes().all(|note| world.done.contains(&note.id)));
    }

    #[test]
    fn without_failures_a_stop_loses_nothing_and_leaves_a_whole_prefix(
        events in events(&[SUCCESS], &[Handback::Free, Handback::Impossible]),
        batch_size in 1..4usize,
    ) {
        let mut world = World::new(batch_size, Settling::ByPrefix);
        events.into_iter().for_each(|event| world.apply(event));
        world.stop(Phase::Paused);
        prop_assert_eq!(world.book.summary.lost, 0);

        for lane in world.lanes {
            let notes = || world.delivered.iter().filter(move |note| note.lane == lane);
            let redeliverable = || notes().filter(|note| note.handback == Handback::Free);
            let mut watermark = Watermark::default();
            redeliverable().for_each(|note| watermark.begin(note.id));
            world.done.iter().rev().for_each(|&id| watermark.finish(id));
            for note in redeliverable() {
                prop_assert_eq!(note.id < watermark.level(), world.done.contains(&note.id));
            }
        }
    }
}
