use std::collections::VecDeque;

/// Items that finish in any order, and leave in the order they came: what a source that settles
/// [by prefix](crate::Settling::ByPrefix) needs to know what it may acknowledge.
///
/// ```
/// let mut offsets = lameduck_consumer::Prefix::default();
/// let [three, seven] = [3, 7].map(|offset| offsets.push(offset));
/// offsets.finish(seven);
/// assert_eq!((offsets.pop_finished(), offsets.finished_ahead()), (None, 1));
/// offsets.finish(three);
/// assert_eq!([offsets.pop_finished(), offsets.pop_finished()], [Some(3), Some(7)]);
/// ```
#[derive(Clone, Debug)]
pub struct Prefix<T> {
    /// Each item, and whether it is finished.
    items: VecDeque<(T, bool)>,
    first_ticket: u64,
    finished: usize,
}

impl<T> Prefix<T> {
    /// Adds an unfinished item, and returns its ticket.
    pub fn push(&mut self, item: T) -> u64 {
        self.items.push_back((item, false));
        self.first_ticket + self.items.len() as u64 - 1
    }

    /// Marks an item as finished. A ticket that is not unfinished is ignored.
    pub fn finish(&mut self, ticket: u64) {
        let index = ticket.checked_sub(self.first_ticket).and_then(|index| index.try_into().ok());
        if let Some((_, finished)) = index.and_then(|index| self.items.get_mut(index)) {
            self.finished += usize::from(!std::mem::replace(finished, true));
        }
    }

    /// Takes the oldest item, if it is finished.
    pub fn pop_finished(&mut self) -> Option<T> {
        self.items.front().filter(|(_, finished)| *finished)?;
        self.first_ticket += 1;
        self.finished -= 1;
        self.items.pop_front().map(|(item, _)| item)
    }

    /// The oldest item.
    pub fn first(&self) -> Option<&T> {
        self.items.front().map(|(item, _)| item)
    }

    /// How many items are finished, and have not been taken.
    pub fn finished_ahead(&self) -> usize {
        self.finished
    }

    /// How many items are unfinished.
    pub fn unfinished(&self) -> usize {
        self.items.len() - self.finished
    }
}

impl<T> Default for Prefix<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), first_ticket: 0, finished: 0 }
    }
}
