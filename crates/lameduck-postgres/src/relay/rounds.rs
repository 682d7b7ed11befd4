//! The relay's loop: which batch comes next, and when to stop.

use std::{sync::Arc, time::Duration};

use lameduck::{CancellationToken, GateContext, Guard};
use tokio::time::{sleep, timeout};

use super::{
    Publisher, REDIAL, Relay, answered,
    claim::{Claim, Sighting, Wanted, Window},
    gate::Shared,
};
use crate::{Error, migrations::OUTBOX, outbox::CHANNEL};

/// How often the last round asks whether a peer has let go of a key. Nothing announces that.
const PEER_POLL: Duration = Duration::from_millis(5);

pub(super) struct Rounds {
    pub(super) relay: Arc<Relay>,
    pub(super) publisher: Publisher,
    pub(super) shared: Arc<Shared>,
    pub(super) cx: GateContext,
    /// Holds the drain until the loop has ended, and counts the batch.
    pub(super) hold: Guard,
    pub(super) stopping: CancellationToken,
    pub(super) expiring: CancellationToken,
}

/// What one pass over the table came to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Empty,
    /// All the rows that were wanted are a peer's.
    Contended,
    Fruitful,
    Interrupted,
}

impl Rounds {
    pub(super) async fn run(mut self) -> Result<(), Error> {
        let stopping = self.stopping.clone();
        let mut failures = 0;
        while !stopping.is_cancelled() {
            match self.round(&stopping).await {
                Ok(()) => failures = 0,
                Err(error) if error.is_lasting() || stopping.is_cancelled() => return Err(error),
                Err(error) => {
                    failures += 1;
                    let (gate, retry_in) = (self.cx.name(), REDIAL.after(failures));
                    tracing::warn!(gate, %error, ?retry_in, "the database failed");
                    stopping.run_until_cancelled(sleep(retry_in)).await;
                }
            }
        }
        // A gate that never started follows nothing that did any work.
        if self.cx.follows_another() && self.shared.ready.is_cancelled() {
            self.last_round().await?;
        }
        Ok(())
    }

    async fn round(&mut self, stopping: &CancellationToken) -> Result<(), Error> {
        if !self.shared.ready.is_cancelled() {
            let check = OUTBOX.check(&self.relay.table, &self.relay.pool);
            let Some(checked) = stopping.run_until_cancelled(check).await else { return Ok(()) };
            checked?;
            self.shared.ready.cancel();
        }
        if self.pass(Wanted::Due, stopping).await? < Pass::Fruitful {
            let woken = timeout(self.relay.poll_interval, self.shared.wake.notified());
            stopping.run_until_cancelled(woken).await;
        }
        Ok(())
    }

    /// Publishes what is in the table now, and nothing that other processes add later.
    async fn last_round(&mut self) -> sqlx::Result<()> {
        let expiring = self.expiring.clone();
        let newest = self.relay.table.sql("SELECT coalesce(max(id), 0) FROM {table}");
        let newest = sqlx::query_scalar(newest).fetch_one(&self.relay.pool);
        if let Some(through) = expiring.run_until_cancelled(newest).await.transpose()? {
            loop {
                match self.pass(Wanted::Untried { through }, &expiring).await? {
                    Pass::Empty => return Ok(()),
                    Pass::Contended => sleep(PEER_POLL).await,
                    Pass::Fruitful => {}
                    Pass::Interrupted => break,
                }
            }
        }
        tracing::warn!(gate = self.cx.name(), "out of time: any rows left wait for another relay");
        Ok(())
    }

    /// Takes the oldest rows while they fill its batches. When they do not, it takes turns with a
    /// walk through the keys, so that no number of held rows can hide the others. Neither costs more
    /// as the table grows.
    async fn pass(&mut self, wanted: Wanted, until: &CancellationToken) -> sqlx::Result<Pass> {
        let (mut pass, mut cursor, mut walks) = (Pass::Empty, String::new(), false);
        loop {
            let window = if walks { Window::KeysAfter(&cursor) } else { Window::Oldest };
            let Some(sighting) = self.batch(window, wanted, until).await? else {
                return Ok(Pass::Interrupted);
            };
            pass = pass.max(match sighting {
                Sighting { wanted: 0, .. } => Pass::Empty,
                Sighting { taken: 0, .. } => Pass::Contended,
                _ => Pass::Fruitful,
            });
            let Some(last_key) = sighting.more_after else { return Ok(pass) };
            if walks {
                cursor = last_key;
            }
            walks = !walks && sighting.taken * 2 < self.relay.batch_size;
        }
    }

    /// `None` if `until` fired before any row was handed to the publisher.
    async fn batch(
        &mut self,
        window: Window<'_>,
        wanted: Wanted,
        until: &CancellationToken,
    ) -> sqlx::Result<Option<Sighting>> {
        let claim = until.run_until_cancelled(answered(self.relay.claim(window, wanted))).await;
        let Some(claim) = claim.filter(|_| !until.is_cancelled()) else { return Ok(None) };
        let Claim { tx, keys, sighting } = claim?;
        if sighting.taken == 0 {
            until.run_until_cancelled(answered(tx.rollback())).await;
            return Ok(Some(sighting));
        }
        self.publish(tx, &keys).await?;
        if self.stopping.is_cancelled() {
            self.wake_peers().await;
        }
        Ok(Some(sighting))
    }

    /// Those that found their keys taken went to sleep, and this relay may not come back for them.
    async fn wake_peers(&self) {
        let Relay { table, pool, .. } = &*self.relay;
        let notify = sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(&*table.bare);
        // If it fails, their next poll finds the rows.
        self.expiring.run_until_cancelled(notify.execute(pool)).await;
    }
}
