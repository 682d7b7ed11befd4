use std::collections::VecDeque;

/// The lowest unfinished position, for a source that acknowledges everything below one.
///
/// Positions may have gaps. Memory grows with the unfinished positions alone.
///
/// ```
/// let mut offsets = lameduck_consumer::Watermark::default();
/// for offset in [3, 4, 7] {
///     offsets.begin(offset);
/// }
/// offsets.finish(4);
/// assert_eq!(offsets.level(), 3);
/// offsets.finish(3);
/// assert_eq!(offsets.level(), 7);
/// offsets.finish(7);
/// assert_eq!(offsets.level(), 8);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Watermark {
    unfinished: VecDeque<u64>,
    end: u64,
}

impl Watermark {
    /// Records a position as unfinished. It must not be below [`end`](Self::end).
    pub fn begin(&mut self, position: u64) {
        debug_assert!(position >= self.end, "positions must rise");
        self.unfinished.push_back(position);
        self.end = position.saturating_add(1);
    }

    /// Records a position as finished. One that is not unfinished is ignored.
    pub fn finish(&mut self, position: u64) {
        if self.unfinished.front() == Some(&position) {
            self.unfinished.pop_front();
        } else if let Ok(index) = self.unfinished.binary_search(&position) {
            self.unfinished.remove(index);
        }
    }

    /// Everything below this position is finished.
    pub fn level(&self) -> u64 {
        self.unfinished.front().copied().unwrap_or(self.end)
    }

    /// One past the highest position so far.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The unfinished positions, lowest first.
    pub fn unfinished(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
        self.unfinished.iter().copied()
    }
}
