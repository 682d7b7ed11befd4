//! Our own publishes, until the broker has answered them. No I/O.

use std::collections::{HashMap, VecDeque};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// A publisher's wait for the broker's refusal, if any, and its share of the packet ids.
pub(crate) type Waiter = (oneshot::Sender<Option<String>>, OwnedSemaphorePermit);

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) closed: bool,
    /// rumqttc picks a packet id only when it sends, which it does in this order.
    queued: VecDeque<Waiter>,
    sent: HashMap<u16, Waiter>,
}

impl Outbox {
    pub(crate) fn queue(&mut self, waiter: Waiter) {
        self.queued.push_back(waiter);
    }

    pub(crate) fn sent(&mut self, id: u16) {
        self.sent.extend(self.queued.pop_front().map(|waiter| (id, waiter)));
        // QoS 0 has no id, and gets no answer.
        if id == 0 {
            self.answered(id, None);
        }
    }

    pub(crate) fn answered(&mut self, id: u16, refusal: Option<String>) {
        if let Some((waiter, _)) = self.sent.remove(&id) {
            let _ = waiter.send(refusal);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.sent.is_empty()
    }
}
