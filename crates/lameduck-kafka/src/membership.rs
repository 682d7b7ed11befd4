//! One stay in the consumer group, as the engine drives it.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use lameduck::lock;
use lameduck_consumer::{Outcome, Session, Settlement, SourceError};
use rdkafka::consumer::Consumer;
use tokio::{sync::Mutex, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Message, client, dead_letter::DeadLetters, member::Member};

/// How long the last commit may go on after the drain's deadline, before it is reported as failed.
const LAST_CHANCE: Duration = Duration::from_millis(750);

/// One stay in the consumer group.
pub struct Membership {
    /// On a task of its own, because it has to outlive `receive`.
    upkeep: Mutex<Option<AbortOnDropHandle<SourceError>>>,
    member: Arc<Member>,
    dead_letters: Option<DeadLetters>,
}

impl Membership {
    pub(crate) fn new(member: Member, dead_letters: Option<DeadLetters>) -> Self {
        Self { upkeep: None.into(), member: Arc::new(member), dead_letters }
    }

    async fn upkeep_failed(&self) -> SourceError {
        let mut upkeep = self.upkeep.lock().await;
        let Some(running) = upkeep.as_mut() else { return std::future::pending().await };
        let error = running.await.unwrap_or_else(SourceError::fatal);
        *upkeep = None;
        error
    }

    async fn feed_partitions(&self) -> SourceError {
        let (member, mut feeding) = (&*self.member, FuturesUnordered::new());
        loop {
            feeding.extend(lock(&member.newcomers).drain(..).map(async |assigned| {
                let fed = assigned.partition.gone.run_until_cancelled(assigned.feed(member));
                fed.await.unwrap_or(Ok(()))
            }));
            tokio::select! {
                () = member.newcomers_arrived.notified() => {}
                Some(fed) = feeding.next() => if let Err(error) = fed { return error },
            }
        }
    }

    async fn commit_the_rest(&self) -> Result<(), SourceError> {
        let Member { commits, feed, .. } = &*self.member;
        let partitions = self.member.partitions();
        tokio::select! {
            biased;
            error = self.upkeep_failed() => return Err(error),
            () = commits.catch_up(&partitions) => {}
            () = async { feed.closing().await; sleep(LAST_CHANCE).await } => {}
        }
        Ok(commits.verify(&partitions)?)
    }
}

impl Session for Membership {
    type Message = Message;

    async fn subscribe(&mut self) -> Result<(), SourceError> {
        let member = Arc::clone(&self.member);
        let topics: Vec<_> = member.settings.topics.iter().map(String::as_str).collect();
        member.client.native.subscribe(&topics).map_err(SourceError::fatal)?;
        let upkeep = tokio::spawn(async move { member.keep_up().await });
        *self.upkeep.get_mut() = Some(AbortOnDropHandle::new(upkeep));
        Ok(())
    }

    async fn receive(&self) -> Result<(), SourceError> {
        tokio::select! {
            biased;
            () = self.member.feed.paused() => Ok(()),
            error = self.upkeep_failed() => Err(error),
            error = self.feed_partitions() => Err(error),
        }
    }

    async fn settle(&self, settled: &[Settlement<Message>]) -> Result<(), SourceError> {
        for dead in settled.iter().filter(|settled| settled.outcome == Outcome::DeadLetter) {
            match &self.dead_letters {
                Some(topic) => topic.send(&dead.message).await?,
                None => tracing::warn!(
                    gate = self.member.gate(),
                    id = %lameduck_consumer::Message::name(&dead.message),
                    "skipped, since there is no dead-letter topic"
                ),
            }
        }
        for run in settled.chunk_by(|a, b| a.lane == b.lane) {
            let done = run.iter().filter(|settled| settled.outcome != Outcome::GiveBack);
            run[0].message.origin().finish(done.map(|settled| &settled.message));
        }
        self.member.commits.request();
        Ok(())
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.commit_the_rest().await?;
        if let Some(upkeep) = self.upkeep.lock().await.take() {
            upkeep.abort();
            let _ = upkeep.await;
        }
        lock(&self.member.newcomers).clear();
        lock(&self.member.assigned).clear();
        let leaves = self.member.settings.static_member_leaves;
        let leave = move |native: &client::Native| {
            if leaves {
                client::leave(native);
            }
            client::close(native);
        };
        self.member.client.call(leave).await
    }
}

impl fmt::Debug for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics = &self.member.settings.topics;
        f.debug_struct("Membership").field("topics", topics).finish_non_exhaustive()
    }
}
