//! Taking deliveries, and stopping.

use std::sync::{Arc, atomic::Ordering};

use futures_util::{FutureExt, StreamExt};
use lameduck::lock;
use lameduck_consumer::{Lane, SourceError};
use lapin::{Consumer, ErrorKind, message::Delivery};

use crate::{
    Message,
    subscription::{Epoch, Subscription},
};

impl Subscription {
    pub(crate) async fn receive_until_paused(
        &self,
        consumer: &mut Consumer,
    ) -> Result<(), SourceError> {
        let mut paused = std::pin::pin!(self.feed.paused());
        loop {
            let starved = self.starved_lane();
            let has_room = async { starved.as_ref()?.room_for(self.worthwhile_room()).await };
            tokio::select! {
                biased;
                () = &mut paused => break,
                first = consumer.next() => {
                    // lapin ends the stream alike for our own cancel and for a deleted queue.
                    if !self.take_burst(first, consumer)? {
                        return Err("the broker ended the subscription: was the queue deleted?".into());
                    }
                }
                Some(_) = has_room => {
                    if self.starved_lane().is_some() {
                        self.renew_prefetch(consumer).await?;
                    }
                }
            }
        }

        if self.stays_subscribed() {
            if let Some(first) = consumer.next().now_or_never() {
                self.take_burst(first, consumer)?;
            }
            return Ok(());
        }
        // A quorum queue applies all earlier frames along with the cancel, but answers first. The
        // answer to a second request shows that it is done.
        self.unconfirmed.store(0, Ordering::Relaxed);
        self.cancel(consumer).await?;
        while self.take_burst(consumer.next().await, consumer)? {}
        Ok(self.set_prefetch(self.terms.prefetch).await?)
    }

    /// A single active consumer hands over as soon as it cancels.
    pub(crate) fn stays_subscribed(&self) -> bool {
        self.terms.never_cancels || self.feed.is_sequential()
    }

    /// The lane, if the broker is holding messages back until some are acknowledged.
    fn starved_lane(&self) -> Option<Arc<Lane<Message>>> {
        let epoch = lock(&self.epoch);
        let full = epoch.tags.open_from(epoch.first_of_consumer) >= self.terms.prefetch.into();
        (full && !self.terms.never_cancels).then(|| Arc::clone(&epoch.lane))
    }

    fn worthwhile_room(&self) -> usize {
        self.terms.prefetch.div_ceil(2).into()
    }

    /// Failing messages have used up the prefetch. A new consumer starts with all of it.
    async fn renew_prefetch(&self, consumer: &mut Consumer) -> Result<(), SourceError> {
        // The new one comes first, so that an auto-delete queue is never without a consumer.
        let mut old = std::mem::replace(consumer, self.consume().await?);
        self.cancel(&old).await?;
        let mut burst = Vec::new();
        while let Some(delivery) = old.next().await {
            burst.push(delivery?);
        }
        // For a moment both had deliveries, which must reach the engine in the order of their tags.
        let from_old = burst.len();
        while let Some(Some(delivery)) = consumer.next().now_or_never() {
            burst.push(delivery?);
        }
        let first_of_new = burst.get(from_old).map(|delivery| delivery.delivery_tag);
        burst.sort_unstable_by_key(|delivery| delivery.delivery_tag);
        self.deliver(burst);
        let mut epoch = lock(&self.epoch);
        epoch.first_of_consumer = first_of_new.unwrap_or(epoch.tags.next());
        Ok(())
    }

    /// Delivers `first` and all that has arrived behind it. False once the stream has ended.
    fn take_burst(
        &self,
        first: Option<lapin::Result<Delivery>>,
        consumer: &mut Consumer,
    ) -> Result<bool, SourceError> {
        let (mut burst, mut next) = (Vec::new(), Some(first));
        while let Some(Some(delivery)) = next {
            match delivery {
                Ok(delivery) => burst.push(delivery),
                Err(_) if self.channel.status().reconnecting() => {}
                // lapin's own text quotes the frame, and the next connection would get it again.
                Err(error) if matches!(error.kind(), ErrorKind::ParsingError(_)) => {
                    return Err(SourceError::fatal(
                        "lapin cannot read a delivery: is a property or a header's name not UTF-8?",
                    ));
                }
                Err(error) => return Err(error.into()),
            }
            next = consumer.next().now_or_never();
        }
        self.deliver(burst);
        Ok(next.is_none())
    }

    fn deliver(&self, mut burst: Vec<Delivery>) {
        burst.drain(..burst.iter().take_while(|delivery| delivery.acker.poisoned()).count());
        let lane = {
            let mut epoch = lock(&self.epoch);
            if epoch.is_over() {
                *epoch = Epoch::new(&self.feed, &self.terms);
            }
            if epoch.witness.is_none() {
                epoch.witness = burst.first().map(|delivery| delivery.acker.clone());
            }
            burst.iter().for_each(|delivery| epoch.tags.receive(delivery.delivery_tag));
            Arc::clone(&epoch.lane)
        };
        lane.deliver(burst.into_iter().map(|delivery| Message::new(delivery, &self.replies)));
    }
}
