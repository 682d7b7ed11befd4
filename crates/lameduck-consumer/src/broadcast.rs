//! Intake from a broker that sends whether or not there is room, and never sends again.

use std::{future::poll_fn, pin::pin, task::Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::task::coop::unconstrained;

use crate::{Feed, Lane, Message, Settling};

/// How many messages may wait for a handler, unless the user sets a prefetch.
const BACKLOG: usize = 65_536;

/// A [`Lane`] for a subscription with no flow control and no redelivery, such as core NATS.
///
/// It takes every message from the client at once, so that each is handled or counted as lost. It
/// holds up to the user's [`prefetch`](crate::Consumer::prefetch), or else 65,536.
///
/// ```
/// # use lameduck_consumer::*;
/// # async fn unsubscribe() {}
/// async fn receive<M: Message>(
///     feed: &Feed<M>,
///     mut messages: impl futures_util::Stream<Item = M> + Unpin,
/// ) -> Result<(), SourceError> {
///     let intake = Broadcast::new(feed);
///     intake.take_until(&mut messages, feed.paused()).await.ok_or("connection lost")?;
///     intake.take_until(&mut messages, unsubscribe()).await;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Broadcast<M: Message> {
    lane: Lane<M>,
}

impl<M: Message> Broadcast<M> {
    /// Opens its lane. The messages' [`handback`](Message::handback) must be `Impossible`.
    pub fn new(feed: &Feed<M>) -> Self {
        let window = feed.prefetch().unwrap_or(feed.window().max(BACKLOG));
        Self { lane: feed.lane(window, Settling::OneByOne) }
    }

    /// Takes messages until `stop` resolves, and then those that are buffered already. `None` if
    /// they end first.
    pub async fn take_until<T>(
        &self,
        mut messages: impl Stream<Item = M> + Unpin,
        stop: impl Future<Output = T>,
    ) -> Option<T> {
        let mut stop = pin!(stop);
        let stopped = poll_fn(|cx| match stop.as_mut().poll(cx) {
            Poll::Ready(stopped) => Poll::Ready(Some(stopped)),
            Poll::Pending => self.take_burst(|| messages.poll_next_unpin(cx)).map(|()| None),
        });
        let stopped = stopped.await?;
        // Tokio's budget would make a channel look empty after 128 messages.
        let mut buffered = || unconstrained(messages.next()).now_or_never();
        let _ = self.take_burst(|| buffered().map_or(Poll::Pending, Poll::Ready));
        Some(stopped)
    }

    /// Ready once the messages have ended.
    fn take_burst(&self, mut next: impl FnMut() -> Poll<Option<M>>) -> Poll<()> {
        let mut burst = Vec::new();
        let ended = loop {
            match next() {
                Poll::Ready(Some(message)) => burst.push(message),
                Poll::Ready(None) => break Poll::Ready(()),
                Poll::Pending => break Poll::Pending,
            }
        };
        if !burst.is_empty() {
            let (arrived, room) = (burst.len(), self.lane.room_now());
            self.lane.deliver(burst.into_iter().take(room));
            if arrived > room {
                self.lane.feed().count_lost((arrived - room) as u64);
            }
        }
        ended
    }
}
