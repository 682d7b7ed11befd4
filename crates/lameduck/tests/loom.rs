//! Interleavings of the tracker's count, on the same source file that the library compiles.

#[path = "../src/tracker/count.rs"]
#[expect(dead_code, reason = "the models need only part of it")]
mod count;

mod sync {
    pub(super) use loom::sync::{Mutex, atomic::AtomicU64};
    pub(super) const STRIPES: usize = 2;
}

use std::{future::poll_fn, sync::Arc};

use count::{Count, HOLD, WORK};
use loom::{cell::UnsafeCell, future::block_on, sync::atomic::*, thread};

/// Explores up to three preemptions. Set `LOOM_MAX_PREEMPTIONS` for more, which takes minutes.
fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(scenario);
}

fn drain(count: &Count) {
    count.close();
    // A lost wake-up leaves this parked, which loom reports as a deadlock.
    block_on(poll_fn(|cx| count.poll_drained(cx)));
}

fn spawn(count: &Arc<Count>, work: impl FnOnce(&Count) + 'static) -> thread::JoinHandle<()> {
    let count = Arc::clone(count);
    thread::spawn(move || work(&count))
}

#[test]
fn the_last_release_wakes_the_drain() {
    model(|| {
        let count = Arc::new(Count::new());
        assert!(count.try_add(0, WORK) && count.try_add(1, HOLD));
        spawn(&count, |count| count.remove(0, WORK));
        spawn(&count, |count| count.remove(1, HOLD));
        drain(&count);
        assert_eq!(count.work(), 0);
    });
}

#[test]
fn closing_wakes_a_drain_that_was_already_waiting() {
    model(|| {
        let count = Arc::new(Count::new());
        spawn(&count, Count::close);
        block_on(poll_fn(|cx| count.poll_drained(cx)));
        assert!(!count.try_add(0, WORK) && !count.try_add(1, WORK));
    });
}

#[test]
fn work_is_refused_or_awaited_but_never_slips_in() {
    for stripe in 0..sync::STRIPES {
        model(move || {
            let count = Arc::new(Count::new());
            let done = Arc::new(AtomicBool::new(false));
            let worker = spawn(&count, {
                let done = Arc::clone(&done);
                move |count| {
                    if count.try_add(stripe, WORK) {
                        done.store(true, Ordering::Relaxed);
                        count.remove(stripe, WORK);
                    }
                }
            });
            drain(&count);
            let done_at_the_drain = done.load(Ordering::Relaxed);
            worker.join().unwrap();
            assert_eq!(done_at_the_drain, done.load(Ordering::Relaxed));
        });
    }
}

#[test]
fn a_child_that_outlives_its_parent_causes_no_false_zero() {
    for stripe in 0..sync::STRIPES {
        model(move || {
            let count = Arc::new(Count::new());
            let result = std::rc::Rc::new(UnsafeCell::new(()));
            let done = Arc::new(AtomicBool::new(false));
            assert!(count.try_add(stripe, WORK));
            let (shared, written, finished) = (count.clone(), result.clone(), done.clone());
            spawn(&count, move |count| {
                count.add(stripe, WORK);
                spawn(&shared, move |count| {
                    written.with_mut(|_| ());
                    finished.store(true, Ordering::Relaxed);
                    count.remove(stripe, WORK);
                });
                count.remove(stripe, WORK);
            });
            drain(&count);
            assert!(done.load(Ordering::Relaxed));
            // loom fails this access unless the child's write happened before it.
            result.with(|_| ());
        });
    }
}
