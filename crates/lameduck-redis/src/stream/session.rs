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
        let (group, mut ack) = (&self.group, self.group.command("XACK"));
        let (mut copies, mut refunds) = (redis::pipe(), HashMap::new());
        for Settlement { message: entry, outcome, .. } in settled {
            match outcome {
                Outcome::Ack | Outcome::DeadLetter => _ = ack.arg(entry.id()),
                Outcome::Requeue => _ = refunds.insert(entry.id(), 0),
                Outcome::GiveBack => _ = refunds.insert(entry.id(), 1),
            }
            if let (Outcome::DeadLetter, Some(key)) = (outcome, &self.dead_letters) {
                let copy = copies.cmd("XADD").arg(key).arg("*");
                entry.fields().fold(copy, |copy, (name, value)| copy.arg(name).arg(value));
            }
        }
        // Awaited first, because even a transaction would acknowledge after a copy that failed.
        group.run(&copies).await?;
        let finished = |s: &Settlement<_>| matches!(s.outcome, Outcome::Ack | Outcome::DeadLetter);
        if settled.iter().any(finished) {
            group.query::<()>(&ack).await?;
        }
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
