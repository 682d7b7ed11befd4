//! Turns settlements into as few frames as is safe.

use lameduck_consumer::{Outcome, Watermark};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Ack { tag: u64, multiple: bool },
    Nack { tag: u64, multiple: bool, requeue: bool },
}

/// The delivery tags that the broker is waiting to hear about.
#[derive(Default)]
pub(crate) struct Tags {
    open: Watermark,
    /// The user's channel has deliveries that are not ours, which `multiple` would settle too.
    shared: bool,
}

impl Tags {
    pub(crate) fn receive(&mut self, tag: u64) {
        self.shared |= tag != self.open.end().max(1);
        self.open.begin(tag);
    }

    /// The frames to send, in order. What is given back stays open: see [`Self::give_back_all`].
    pub(crate) fn settle(&mut self, settled: impl Iterator<Item = (u64, Outcome)>) -> Vec<Frame> {
        let (mut frames, mut acks) = (Vec::new(), Vec::with_capacity(settled.size_hint().0));
        for (tag, outcome) in settled.filter(|&(_, outcome)| outcome != Outcome::GiveBack) {
            self.open.finish(tag);
            if outcome == Outcome::Ack {
                acks.push(tag);
            } else {
                let requeue = outcome == Outcome::Requeue;
                frames.push(Frame::Nack { tag, multiple: false, requeue });
            }
        }
        // `multiple` must name a tag that is still open, or the broker closes the channel.
        let level = if self.shared { 0 } else { self.open.level() };
        let prefix = acks.iter().copied().filter(|&tag| tag < level).max();
        frames.extend(prefix.map(|tag| Frame::Ack { tag, multiple: true }));
        let beyond = acks.into_iter().filter(|&tag| tag >= level);
        frames.extend(beyond.map(|tag| Frame::Ack { tag, multiple: false }));
        frames
    }

    /// Requeues everything that is open, on a channel that cannot be closed yet.
    pub(crate) fn give_back_all(&mut self) -> Vec<Frame> {
        let (open, multiple) = (std::mem::take(&mut self.open), !self.shared);
        let tags = open.unfinished().rev().take(if multiple { 1 } else { usize::MAX });
        tags.map(|tag| Frame::Nack { tag, multiple, requeue: true }).rev().collect()
    }

    /// How many of the tags from `first` on are open.
    pub(crate) fn open_from(&self, first: u64) -> usize {
        let open = self.open.unfinished();
        open.len() - open.take_while(|&tag| tag < first).count()
    }

    pub(crate) fn next(&self) -> u64 {
        self.open.end()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    const OUTCOMES: &[Outcome] = {
        use Outcome::*;
        &[Ack, Ack, Ack, Ack, Ack, Ack, Requeue, DeadLetter, GiveBack]
    };

    #[test]
    fn a_finished_prefix_takes_one_frame() {
        let mut tags = Tags::default();
        (1..=5).for_each(|tag| tags.receive(tag));
        let frames = tags.settle([2, 5, 1, 3].into_iter().map(|tag| (tag, Outcome::Ack)));
        let expected = [(3, true), (5, false)].map(|(tag, multiple)| Frame::Ack { tag, multiple });
        assert_eq!(frames, expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Plays the broker, which closes the channel over a tag that is not open.
        #[test]
        fn the_broker_hears_exactly_what_happened(
            order in Just((1..=30u64).collect::<Vec<_>>()).prop_shuffle(),
            outcomes in vec(select(OUTCOMES), 30),
            foreign in 1..90u64,
            chunk in 1..10usize,
        ) {
            let mut tags = Tags::default();
            (1..=30).filter(|&tag| tag != foreign).for_each(|tag| tags.receive(tag));
            let ours = order.into_iter().zip(outcomes).filter(|&(tag, _)| tag != foreign);
            let history: Vec<_> = ours.collect();

            let (mut heard, mut happened) = (BTreeMap::new(), BTreeMap::new());
            for settled in history.chunks(chunk) {
                happened.extend(settled.iter().copied().filter(|s| s.1 != Outcome::GiveBack));
                for frame in tags.settle(settled.iter().copied()) {
                    let (tag, multiple, outcome) = match frame {
                        Frame::Ack { tag, multiple } => (tag, multiple, Outcome::Ack),
                        Frame::Nack { tag, multiple, requeue: true } => (tag, multiple, Outcome::Requeue),
                        Frame::Nack { tag, multiple, .. } => (tag, multiple, Outcome::DeadLetter),
                    };
                    prop_assert!(!heard.contains_key(&tag));
                    for tag in if multiple { 1..=tag } else { tag..=tag } {
                        heard.entry(tag).or_insert(outcome);
                    }
                }
                prop_assert_eq!(&heard, &happened);
            }
        }
    }
}
