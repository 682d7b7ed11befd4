use std::{hash::BuildHasher, panic::AssertUnwindSafe, time::Duration};

use foldhash::quality::RandomState;
use tracing::Span;

use crate::{Message, backoff::Backoff};

const DEFAULT_CONCURRENCY: usize = 16;
const MOST_CONCURRENCY: usize = 65_535;
const MOST_IN_HAND: usize = 1 << 24;
/// Far above real use, and far below where time arithmetic overflows.
pub const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The settings that do not depend on the message type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) concurrency: Option<usize>,
    pub(crate) prefetch: Option<usize>,
    pub(crate) batch_size: usize,
    pub(crate) linger: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) backoff: Backoff,
    pub(crate) max_attempts: Option<u32>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            concurrency: None,
            prefetch: None,
            batch_size: 1,
            linger: Duration::ZERO,
            timeout: None,
            backoff: Backoff::RETRY,
            max_attempts: None,
        }
    }
}

impl Limits {
    pub(crate) fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(DEFAULT_CONCURRENCY)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.concurrency().saturating_mul(self.batch_size)
    }

    /// Half as much again as can run, so that a free handler need not wait for a round trip.
    pub(crate) fn window(&self) -> usize {
        let running = self.capacity();
        self.prefetch.unwrap_or(running.saturating_add(running.div_ceil(2)).min(MOST_IN_HAND))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let Self { batch_size, linger, timeout, backoff, .. } = *self;
        within("concurrency", self.concurrency(), 1, MOST_CONCURRENCY)?;
        within("the batch size", batch_size, 1, MOST_IN_HAND)?;
        within("prefetch", self.window(), batch_size, MOST_IN_HAND)?;
        within("max_attempts", self.max_attempts.unwrap_or(1), 1, u32::MAX)?;
        within("the batch wait", linger, Duration::ZERO, LONGEST)?;
        let tick = Duration::from_millis(1);
        within("timeout", timeout.unwrap_or(tick), tick, Duration::MAX)?;
        backoff.check()
    }
}

/// Checks that a setting is in range, and names it if not.
pub fn within<T: Ord + std::fmt::Debug>(
    name: &str,
    value: T,
    least: T,
    most: T,
) -> Result<(), String> {
    if value < least {
        Err(format!("{name} is {value:?}, but must be at least {least:?}"))
    } else if value > most {
        Err(format!("{name} is {value:?}, but must be at most {most:?}"))
    } else {
        Ok(())
    }
}

pub(crate) struct Options<M> {
    pub(crate) limits: Limits,
    pub(crate) order: Order<M>,
    pub(crate) span: Option<PerMessage<M, Span>>,
    /// Whether the user's own loop takes the messages.
    pub(crate) streamed: bool,
    pub(crate) hasher: RandomState,
}

type PerMessage<M, T> = Box<dyn Fn(&M) -> T + Send + Sync>;

pub(crate) enum Order<M> {
    /// Whatever the source's messages ask for.
    Natural,
    ByKey(PerMessage<M, u64>),
    BySequence,
    Unordered,
}

impl<M: Message> Options<M> {
    pub(crate) fn new() -> Self {
        Self {
            limits: Limits::default(),
            order: Order::Natural,
            span: None,
            streamed: false,
            hasher: RandomState::default(),
        }
    }

    /// Keys are kept as hashes: a collision only makes two keys wait for each other.
    pub(crate) fn key(&self, message: &M) -> Option<u64> {
        match &self.order {
            Order::Natural => message.order_key().map(|key| self.hasher.hash_one(key)),
            // One malformed message must not take the consumer down with it.
            Order::ByKey(key) => {
                Some(std::panic::catch_unwind(AssertUnwindSafe(|| key(message))).unwrap_or(0))
            }
            Order::BySequence => Some(self.hasher.hash_one(message.sequence())),
            Order::Unordered => None,
        }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self.order, Order::ByKey(_) | Order::BySequence)
    }

    pub(crate) fn is_sequential(&self) -> bool {
        let one_at_a_time = self.limits.concurrency.map_or(self.streamed, |n| n == 1);
        one_at_a_time && !matches!(self.order, Order::Unordered)
    }
}
