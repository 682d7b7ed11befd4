use std::{
    fmt,
    mem::discriminant,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures_util::{FutureExt, StreamExt, future::try_join_all, stream::BoxStream};
use lameduck::lock;
use lameduck_consumer::{Feed, Lane, Session, Settlement, Settling, SourceError};
use lapin::{
    Acker, Channel, Connection, Event,
    options::{BasicAckOptions, BasicConsumeOptions, BasicNackOptions},
    types::{FieldTable, ShortString},
};

use crate::{
    Message,
    dial::{REPLY_SUCCESS, classify},
    reply::Replies,
    tags::{Frame, Tags},
};

const LOST: &str = "the channel was lost during the drain";

pub(crate) struct Terms {
    pub(crate) queue: ShortString,
    pub(crate) prefetch: u16,
    pub(crate) options: BasicConsumeOptions,
    pub(crate) arguments: FieldTable,
    /// A cancel would let a peer overtake the messages that are running here.
    pub(crate) never_cancels: bool,
}

/// One channel's worth of consuming.
pub struct Subscription {
    /// `None` on the user's channel.
    pub(crate) connection: Option<Connection>,
    pub(crate) channel: Channel,
    pub(crate) terms: Terms,
    pub(crate) feed: Feed<Message>,
    pub(crate) replies: Arc<Replies>,
    /// Kept to the end, because lapin cancels a consumer that is dropped.
    pub(crate) consumer: tokio::sync::Mutex<Option<lapin::Consumer>>,
    pub(crate) epoch: Mutex<Epoch>,
    /// Frames that the queue may not have applied yet.
    pub(crate) unconfirmed: AtomicUsize,
    /// Once the consumer is cancelled, only these tell why the broker closed the channel.
    events: Mutex<Option<BoxStream<'static, Event>>>,
}

/// One run of delivery tags. lapin's automatic recovery starts them again from 1, without a word.
pub(crate) struct Epoch {
    pub(crate) lane: Arc<Lane<Message>>,
    pub(crate) tags: Tags,
    /// Deliveries before this one no longer count against the prefetch.
    pub(crate) first_of_consumer: u64,
    /// Any acker of this epoch: lapin poisons them all when it ends.
    pub(crate) witness: Option<Acker>,
}

impl Epoch {
    pub(crate) fn new(feed: &Feed<Message>, terms: &Terms) -> Self {
        let lane = Arc::new(feed.lane(terms.prefetch.into(), Settling::OneByOne));
        Self { lane, tags: Tags::default(), first_of_consumer: 0, witness: None }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.witness.as_ref().is_some_and(Acker::poisoned)
    }
}

impl Subscription {
    pub(crate) fn new(
        connection: Option<Connection>,
        channel: Channel,
        terms: Terms,
        feed: Feed<Message>,
        replies: Arc<Replies>,
    ) -> Self {
        let (epoch, consumer) = (Mutex::new(Epoch::new(&feed, &terms)), None.into());
        let events = connection.as_ref().map(|own| own.events_listener().boxed()).into();
        let unconfirmed = 0.into();
        Self { connection, channel, terms, feed, replies, consumer, epoch, unconfirmed, events }
    }

    pub(crate) async fn set_prefetch(&self, prefetch: u16) -> lapin::Result<()> {
        self.channel.basic_qos(prefetch, Default::default()).await
    }

    pub(crate) async fn consume(&self) -> lapin::Result<lapin::Consumer> {
        let Terms { queue, options, arguments, .. } = &self.terms;
        self.channel.basic_consume(queue.clone(), "".into(), *options, arguments.clone()).await
    }

    pub(crate) async fn cancel(&self, consumer: &lapin::Consumer) -> lapin::Result<()> {
        self.channel.basic_cancel(consumer.tag(), Default::default()).await
    }

    /// Sends the frames in order, in as few writes as lapin can manage.
    pub(crate) async fn send(&self, frames: Vec<Frame>) -> lapin::Result<()> {
        self.unconfirmed.fetch_add(frames.len(), Ordering::Relaxed);
        let send = async |frame| match frame {
            Frame::Ack { tag, multiple } => {
                self.channel.basic_ack(tag, BasicAckOptions { multiple }).await
            }
            Frame::Nack { tag, multiple, requeue } => {
                self.channel.basic_nack(tag, BasicNackOptions { multiple, requeue }).await
            }
        };
        // A `multiple` ack covers the nacks below it, so those must be on their way first.
        for kind in frames.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
            try_join_all(kind.iter().copied().map(send)).await?;
        }
        Ok(())
    }

    /// Adds the broker's reason, where lapin would only say that the channel is closed.
    fn lost_in_the_drain(&self, otherwise: impl Into<SourceError>) -> SourceError {
        let mut events = lock(&self.events);
        let reason = std::iter::from_fn(|| events.as_mut()?.next().now_or_never()?)
            .find_map(|event| if let Event::Error(reason) = event { Some(reason) } else { None });
        reason.map_or_else(|| otherwise.into(), |reason| format!("{LOST}: {reason}").into())
    }

    /// The user's channel cannot be redialled.
    fn lost(&self, error: impl Into<SourceError>) -> SourceError {
        let error = error.into();
        if self.connection.is_some() { error } else { SourceError::Fatal(error.into_inner()) }
    }
}

impl Session for Subscription {
    type Message = Message;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        let subscribe = async {
            self.set_prefetch(self.terms.prefetch).await?;
            self.consume().await
        };
        let consumer = subscribe.await.map_err(|error| self.lost(classify(error)))?;
        *self.consumer.get_mut() = Some(consumer);
        Ok(())
    }

    async fn receive(&self) -> Result<(), SourceError> {
        let mut consumer = self.consumer.lock().await;
        let consumer = consumer.as_mut().ok_or("not subscribed")?;
        self.receive_until_paused(consumer).await.map_err(|error| self.lost(error))
    }

    async fn settle(&self, settled: &[Settlement<Message>]) -> Result<(), SourceError> {
        let frames = {
            let mut epoch = lock(&self.epoch);
            let lane = epoch.lane.id();
            let current = settled.iter().filter(|settled| settled.lane == lane);
            let tags = current.map(|settled| (settled.message.delivery_tag(), settled.outcome));
            (!epoch.is_over()).then(|| epoch.tags.settle(tags))
        };
        match frames {
            Some(frames) => match self.send(frames).await {
                Err(error) if !self.channel.status().reconnecting() => Err(self.lost(error)),
                _ => Ok(()),
            },
            None if self.feed.is_paused() => Err(self.lost_in_the_drain(LOST)),
            // `receive` finds out whether the channel is gone or has recovered.
            None => Ok(()),
        }
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.confirm_and_hand_over().await.map_err(|error| self.lost_in_the_drain(error))
    }

    async fn close(&self) -> Result<(), SourceError> {
        let close = async {
            let Some(connection) = &self.connection else { return self.close_channel().await };
            // The closed channel made everything certain, so this is only a courtesy.
            let _ = connection.close(REPLY_SUCCESS, "shutting down".into()).await;
            Ok(())
        };
        Ok(tokio::join!(close, self.replies.close()).0?)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("queue", &self.terms.queue).finish_non_exhaustive()
    }
}
