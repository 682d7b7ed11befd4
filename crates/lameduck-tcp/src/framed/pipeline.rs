//! Handlers that run side by side, and whose results come out in the order they went in.

use std::{
    collections::VecDeque,
    future::{Ready, ready},
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{
    StreamExt,
    future::{Join, join},
    stream::FuturesUnordered,
};

use crate::Ticket;

pub(super) struct Pipeline<F: Future> {
    /// The handler that began when no other ran. Its place is reused, so it costs no allocation.
    first: Pin<Box<Option<F>>>,
    others: FuturesUnordered<Join<Ready<u64>, F>>,
    results: VecDeque<(Option<F::Output>, Ticket)>,
    /// How many results have been taken, which makes a handler's number an index.
    taken: u64,
}

impl<F: Future> Pipeline<F> {
    pub(super) fn new() -> Self {
        let (others, results) = (FuturesUnordered::new(), VecDeque::new());
        Self { first: Box::pin(None), others, results, taken: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.results.len()
    }

    /// Returns the result if it is both ready and next. Only otherwise is a ticket needed.
    #[inline]
    pub(super) fn start(
        &mut self,
        handler: F,
        ticket: impl FnOnce() -> Ticket,
        cx: &mut Context<'_>,
    ) -> Option<F::Output> {
        if self.results.is_empty() {
            self.first.set(Some(handler));
            if let Some(result) = self.poll_first(cx) {
                return Some(result);
            }
        } else {
            self.others.push(join(ready(self.taken + self.results.len() as u64), handler));
        }
        self.results.push_back((None, ticket()));
        None
    }

    /// Lets every handler run.
    pub(super) fn drive(&mut self, cx: &mut Context<'_>) {
        if self.results.is_empty() {
            return;
        }
        if let Some(result) = self.poll_first(cx) {
            self.results[0].0 = Some(result);
        }
        while let Poll::Ready(Some((number, result))) = self.others.poll_next_unpin(cx) {
            self.results[(number - self.taken) as usize].0 = Some(result);
        }
    }

    /// The oldest handler's result, if it has finished.
    pub(super) fn take(&mut self) -> Option<(F::Output, Ticket)> {
        let result = self.results.front_mut()?.0.take()?;
        self.taken += 1;
        self.results.pop_front().map(|(_, ticket)| (result, ticket))
    }

    #[inline]
    fn poll_first(&mut self, cx: &mut Context<'_>) -> Option<F::Output> {
        let Poll::Ready(result) = self.first.as_mut().as_pin_mut()?.poll(cx) else { return None };
        self.first.set(None);
        Some(result)
    }
}
