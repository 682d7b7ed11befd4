//! A striped count that can be closed. `tests/loom.rs` compiles this file against loom.
//!
//! Each stripe keeps its count and the closed bit in one word, so admission is one atomic decision.
//! Once a stripe is closed, only someone who already counts on it may add to it. A closed stripe
//! that reached zero therefore stays at zero, and the stripes can be scanned one after another.

use std::{
    array,
    sync::{PoisonError, atomic::Ordering},
    task::{Context, Poll, Waker},
};

use super::sync::{AtomicU64, Mutex, STRIPES};

const CLOSED: u64 = 1;
/// Keeps a stripe from zero without showing as work. There is room for 2^27 on each stripe.
pub(crate) const HOLD: u64 = 1 << 1;
/// One piece of work.
pub(crate) const WORK: u64 = 1 << 28;

/// Two cache lines, since processors fetch them in pairs.
#[repr(align(128))]
struct Stripe(AtomicU64);

pub(crate) struct Count {
    stripes: [Stripe; STRIPES],
    /// Only the drain waits on a count, so one place is enough.
    waiter: Mutex<Option<Waker>>,
}

impl Count {
    pub(crate) fn new() -> Self {
        Self { stripes: array::from_fn(|_| Stripe(AtomicU64::new(0))), waiter: Mutex::new(None) }
    }

    #[inline]
    fn stripe(&self, stripe: usize) -> &AtomicU64 {
        &self.stripes[stripe % STRIPES].0
    }

    /// Adds `amount`, unless the count is closed.
    #[inline]
    pub(crate) fn try_add(&self, stripe: usize, amount: u64) -> bool {
        // Relaxed: this and `close` modify the same word, so one of them sees the other.
        let admit = |state| (state & CLOSED == 0).then_some(state + amount);
        self.stripe(stripe).fetch_update(Ordering::Relaxed, Ordering::Relaxed, admit).is_ok()
    }

    /// Adds `amount` to a stripe on which the caller already counts.
    #[inline]
    pub(crate) fn add(&self, stripe: usize, amount: u64) {
        // Relaxed: the caller's own removal comes later in this word's modification order.
        self.stripe(stripe).fetch_add(amount, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn remove(&self, stripe: usize, amount: u64) {
        // Release: whoever sees the zero sees all that the work did.
        if self.stripe(stripe).fetch_sub(amount, Ordering::Release) - amount == CLOSED {
            self.wake();
        }
    }

    pub(crate) fn close(&self) {
        for Stripe(stripe) in &self.stripes {
            stripe.fetch_or(CLOSED, Ordering::Relaxed);
        }
        self.wake();
    }

    /// Opens the count for a new owner, unless something still counts on it.
    pub(crate) fn reopen(&self) -> bool {
        let unused = self.states().all(|state| state & !CLOSED == 0);
        if unused {
            self.stripes.iter().for_each(|Stripe(stripe)| stripe.store(0, Ordering::Relaxed));
        }
        unused
    }

    pub(crate) fn work(&self) -> usize {
        self.states().map(|state| (state / WORK) as usize).sum()
    }

    /// Ready once the count is closed and nothing counts on it.
    pub(crate) fn poll_drained(&self, cx: &mut Context<'_>) -> Poll<()> {
        // The waker goes in first: a removal that the scan misses takes the lock after us.
        *self.waiter.lock().unwrap_or_else(PoisonError::into_inner) = Some(cx.waker().clone());
        if self.states().all(|state| state == CLOSED) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn states(&self) -> impl Iterator<Item = u64> {
        // Acquire: pairs with `remove`.
        self.stripes.iter().map(|Stripe(stripe)| stripe.load(Ordering::Acquire))
    }

    #[cold]
    fn wake(&self) {
        let waiter = self.waiter.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}
