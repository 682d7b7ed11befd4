//! Taking over entries that a peer handed back or died with. A read of `>` never sees them.

use std::{collections::HashMap, time::Duration};

use lameduck_consumer::{Lane, SourceError};
use tokio::time::{Instant, sleep};

use super::{
    Entry,
    group::{Group, RETURNED},
};

/// Redis wakes nobody for an entry that changes hands, so this is how long a handover can take.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Looking for expired leases scans the group's pending entries, so it is done less often.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Claims<'a> {
    group: &'a Group,
    lane: &'a Lane<Entry>,
    next_scan: Instant,
}

impl<'a> Claims<'a> {
    pub(super) fn new(group: &'a Group, lane: &'a Lane<Entry>) -> Self {
        Self { group, lane, next_scan: Instant::now() }
    }

    pub(super) async fn claim_until_paused(mut self) -> Result<(), SourceError> {
        loop {
            tokio::select! {
                () = sleep(POLL_INTERVAL) => self.claim_all().await?,
                () = self.lane.feed().paused() => return Ok(()),
            }
        }
    }

    /// Claims, as room allows, until nothing is left or the gate is paused.
    pub(super) async fn claim_all(&mut self) -> Result<(), SourceError> {
        while let Some(room) = self.lane.room().await
            && self.claim(room).await?
        {}
        Ok(())
    }

    /// Returns whether there may be more.
    async fn claim(&mut self, room: usize) -> Result<bool, SourceError> {
        let (group, scans) = (self.group, Instant::now() >= self.next_scan);
        let mut found = match scans {
            true => group.expired(room).await?,
            false => group.pending_of(RETURNED, room).await?,
        };
        // If this process was stalled, its own entries are still in hand.
        found.retain(|entry| entry.consumer != group.consumer.as_bytes());
        let more = found.len() == room;
        if scans && !more {
            self.next_scan = Instant::now() + SCAN_INTERVAL.min(group.lease / 2);
        }
        if found.is_empty() || self.lane.feed().is_paused() {
            return Ok(false);
        }

        // Of several peers that try, only the first finds an entry still idle.
        let mut claim = group.command("XCLAIM");
        claim.arg(&group.consumer).arg(group.lease_millis());
        found.iter().fold(&mut claim, |claim, entry| claim.arg(&entry.id));
        let before: HashMap<_, _> = found.iter().map(|e| (e.id.as_str(), e.deliveries)).collect();
        let deliveries = |id: &str| before.get(id).map_or(1, |count| count.saturating_add(1));
        let claimed = Entry::list(group.query(&claim).await?, deliveries)?;
        let any = !claimed.is_empty();
        self.lane.deliver(claimed);
        Ok(more && any)
    }
}
