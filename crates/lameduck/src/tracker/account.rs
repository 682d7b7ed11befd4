use std::sync::Mutex;

use super::{count::Count, tasks::Tasks};
use crate::lock;

/// What one label has outstanding.
///
/// Accounts are never freed, so a guard can point at one without the two extra atomic operations
/// of an `Arc`. They are reused instead: their number is bounded by the labels alive at one time.
pub(super) struct Account {
    pub(super) count: Count,
    pub(super) tasks: Tasks,
}

static RETIRED: Mutex<Vec<&'static Account>> = Mutex::new(Vec::new());

impl Account {
    pub(super) fn open() -> &'static Self {
        let mut retired = lock(&RETIRED);
        // A guard may outlive its tracker, and keeps its account out of use until it is dropped.
        let Some(index) = retired.iter().rposition(|account| account.count.reopen()) else {
            return Box::leak(Box::new(Self { count: Count::new(), tasks: Tasks::default() }));
        };
        let account = retired.swap_remove(index);
        account.tasks.reopen();
        account
    }

    pub(super) fn retire(&'static self) {
        lock(&RETIRED).push(self);
    }
}
