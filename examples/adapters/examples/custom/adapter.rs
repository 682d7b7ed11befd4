//! The adapter. Concurrency, retries, redialling and the drain are the engine's.

use std::{fmt::Display, sync::Arc, time::Duration};

use lameduck::CancellationToken;
use lameduck_consumer::{
    Feed, Lane, Message, Outcome, Session, Settlement, Settling, Source, SourceError,
};

use crate::cloud::{Client, Receipt, Received};

/// What handlers get. It keeps the receipt to itself, so that they cannot acknowledge too soon.
#[derive(Clone)]
pub struct Job(pub(crate) Arc<Received>);

impl Job {
    pub fn body(&self) -> &str {
        &self.0.body
    }
}

impl Message for Job {
    fn name(&self) -> impl Display {
        format!("job {}", self.0.receipt.id)
    }
}

pub struct JobQueue(pub Client);

impl Source for JobQueue {
    type Message = Job;
    type Session = Poller;

    async fn open(&mut self, feed: Feed<Job>) -> Result<Poller, SourceError> {
        let lane = feed.lane(feed.window(), Settling::OneByOne);
        Ok(Poller { client: self.0.clone(), lane, polls_ended: CancellationToken::new() })
    }
}

pub struct Poller {
    pub(crate) client: Client,
    pub(crate) lane: Lane<Job>,
    pub(crate) polls_ended: CancellationToken,
}

impl Session for Poller {
    type Message = Job;

    async fn receive(&self) -> Result<(), SourceError> {
        let _ended = self.polls_ended.drop_guard_ref();
        // `room` ends the loop at the pause. A poll is never raced against it: what a dropped poll
        // receives stays hidden for the whole visibility timeout.
        while let Some(room) = self.lane.room().await {
            let received = self.client.receive(room).await?;
            self.lane.deliver(received.into_iter().map(|message| Job(Arc::new(message))));
        }
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Job>]) -> Result<(), SourceError> {
        let with = |outcomes: &[Outcome]| {
            receipts(settled.iter().filter(|s| outcomes.contains(&s.outcome)).map(|s| &s.message))
        };
        // This queue cannot be asked to dead-letter a message.
        self.client.delete(with(&[Outcome::Ack, Outcome::DeadLetter])).await?;
        self.client.hide_for(with(&[Outcome::Requeue]), Duration::ZERO).await?;

        let given_back = with(&[Outcome::GiveBack]);
        if !given_back.is_empty() {
            // Our own poll would get them straight back, and spend one of their receives.
            self.polls_ended.cancelled().await;
            self.client.hide_for(given_back, Duration::ZERO).await?;
        }
        Ok(())
    }

    fn renewal_interval(&self) -> Option<Duration> {
        Some(self.client.visibility_timeout / 3)
    }

    async fn renew(&self, held: &[Job]) -> Result<(), SourceError> {
        Ok(self.client.hide_for(receipts(held), self.client.visibility_timeout).await?)
    }
}

pub(crate) fn receipts<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<Receipt> {
    jobs.into_iter().map(|job| job.0.receipt).collect()
}
