use std::{
    fmt,
    future::poll_fn,
    iter,
    sync::{Arc, Mutex, OnceLock},
};

use super::{Guard, Pass, account::Account};
use crate::{ShuttingDown, lock};

/// One named count in a [`Tracker`](crate::Tracker). Keep it to skip the look-up by name.
///
/// ```
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// let exports = duck.tracker().label("export");
/// let _guard = exports.admit()?;
/// assert_eq!(exports.active_count(), 1);
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Label(Arc<Entry>);

struct Entry {
    name: Box<str>,
    account: &'static Account,
}

impl Label {
    /// The name in logs and in the report.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Admits one piece of work, unless the notice has ended or the label's gate is paused.
    #[inline]
    pub fn admit(&self) -> Result<Guard, ShuttingDown> {
        Guard::admit(self.0.account)
    }

    /// Reserves the right to go on admitting work during the drain. Refused when `admit` is.
    pub fn pass(&self) -> Result<Pass, ShuttingDown> {
        Pass::new(self.0.account)
    }

    /// The work under this label.
    pub fn active_count(&self) -> usize {
        self.0.account.count.work()
    }

    pub(crate) fn close(&self) {
        self.0.account.count.close();
    }

    pub(crate) async fn drained(&self) {
        poll_fn(|cx| self.0.account.count.poll_drained(cx)).await;
    }

    pub(crate) fn abort_tasks(&self) {
        self.0.account.tasks.abort();
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.account.retire();
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Label").field(&self.name()).field(&self.active_count()).finish()
    }
}

/// A list that only grows, so that finding a label takes no lock.
#[derive(Default)]
pub(crate) struct Labels {
    first: OnceLock<Box<Node>>,
    /// Locked while a label is added, so that none escapes `close`.
    closed: Mutex<bool>,
}

struct Node {
    label: Label,
    next: OnceLock<Box<Node>>,
}

impl Labels {
    #[inline]
    pub(crate) fn get(&self, name: &str) -> &Label {
        let mut link = &self.first;
        loop {
            let node = link.get().unwrap_or_else(|| self.append(link, name));
            if node.label.name() == name {
                return &node.label;
            }
            link = &node.next;
        }
    }

    #[cold]
    #[expect(clippy::borrowed_box, reason = "matches what `OnceLock::get` returns")]
    fn append<'a>(&self, link: &'a OnceLock<Box<Node>>, name: &str) -> &'a Box<Node> {
        let closed = lock(&self.closed);
        link.get_or_init(|| {
            let account = Account::open();
            if *closed {
                account.count.close();
            }
            let label = Label(Arc::new(Entry { name: name.into(), account }));
            Box::new(Node { label, next: OnceLock::new() })
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Label> {
        iter::successors(self.first.get(), |node| node.next.get()).map(|node| &node.label)
    }

    pub(crate) fn close(&self) {
        let mut closed = lock(&self.closed);
        *closed = true;
        self.iter().for_each(Label::close);
    }
}
