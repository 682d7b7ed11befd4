use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::Duration,
};

use lameduck_consumer::{Feed, Lane, Outcome, Session, Settlement, Settling, SourceError};

use super::{Entry, claim::Claims, group::Group, read::Reader};

/// One consumer's time in its group.
pub struct Member {
    group: Group,
    reader: Reader,
    dead_letters: Option<String>,
    lane: Lane<Entry>,
}

impl Member {
    pub(super) fn new(
        group: Group,
        reader: Reader,
        dead_letters: Option<String>,
        feed: &Feed<Entry>,
    ) -> Self {
        Self { group, reader, dead_letters, lane: feed.lane(feed.window(), Settling::OneByOne) }
    }

    async fn ack(&self, entries: &[&Entry]) -> Result<(), SourceError> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut ack = self.group.command("XACK");
        entries.iter().fold(&mut ack, |ack, entry| ack.arg(entry.id()));
        self.group.query(&ack).await
    }

    async fn copy_dead_letters(&self, entries: &[&Entry]) -> Result<(), SourceError> {
        let Some(key) = &self.dead_letters else { return Ok(()) };
        let mut copies = redis::pipe();
        for entry in entries {
            let copy = copies.cmd("XADD").arg(key).arg("*");
            entry.fields().fold(copy, |copy, (name, value)| copy.arg(name).arg(value));
        }
        self.group.run(&copies).await
    }
}

impl Session for Member {
    type Message = Entry;

    async fn receive(&self) -> Result<(), SourceError> {
        let mut claims = Claims::new(&self.group, &self.lane);
        // What a predecessor left is older than anything unread.
        claims.claim_all().await?;
        let reads = self.reader.read_until_paused(&self.group, &self.lane);
        tokio::try_join!(biased; claims.claim_until_paused(), reads).map(drop)
    }

    async fn settle(&self, settled: &[Settlement<Entry>]) -> Result<(), SourceError> {
        let group = &self.group;
        let (mut done, mut dead, mut refunds) = (Vec::new(), Vec::new(), HashMap::new());
        for Settlement { message: entry, outcome, .. } in settled {
            match outcome {
                Outcome::Ack => done.push(entry),
                Outcome::DeadLetter => dead.push(entry),
                Outcome::Requeue => _ = refunds.insert(entry.id(), 0),
                Outcome::GiveBack => _ = refunds.insert(entry.id(), 1),
            }
        }
        self.ack(&done).await?;
        // Awaited first, because even a transaction would acknowledge after a copy that failed.
        self.copy_dead_letters(&dead).await?;
        self.ack(&dead).await?;
        if !refunds.is_empty() {
            group.hand_back(&group.consumer, |id| refunds.get(id).copied()).await?;
        }
        Ok(())
    }

    fn renewal_interval(&self) -> Option<Duration> {
        Some(self.group.lease / 3)
    }

    async fn renew(&self, held: &[Entry]) -> Result<(), SourceError> {
        let held: HashSet<_> = held.iter().map(Entry::id).collect();
        self.group.renew(|id| held.contains(id)).await
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.reader.await_last_read(&self.group).await?;
        self.group.leave().await
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("consumer", &self.group.consumer).finish_non_exhaustive()
    }
}
