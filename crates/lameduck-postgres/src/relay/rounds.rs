//! The relay's loop: which batch comes next, and when to stop.

use std::{sync::Arc, time::Duration};

use lameduck::{BoxError, CancellationToken, GateContext, Guard};
use lameduck_consumer::plumbing::{Backoff, is_tls_mismatch};
use tokio::time::{sleep, timeout};

use super::{
    DATABASE_TIMEOUT, Publisher, Relay,
    batch::Outcome,
    claim::{Claim, Sighting, Wanted, Window},
    gate::Shared,
};
use crate::{
    Error,
    connection::{Lease, answered},
    migrations::OUTBOX,
    outbox::CHANNEL,
};

/// How often the last round asks whether a peer has let go of a key. Nothing announces that.
const PEER_POLL: Duration = Duration::from_millis(5);
/// How long a paused relay waits for a connection or a trivial query. sqlx alone would go on
/// dialling a database that is down until the deadline.
const LAST_TIMEOUT: Duration = Duration::from_secs(3);
/// This many refusals in one pass, with no confirmation between them, are taken for an outage.
const OUTAGE: usize = 100;
/// The rest between batches in an outage. It stays short, in case it is only many bad rows.
const REST: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(1) };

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
    /// No row was wanted, or the publisher left them all to a peer.
    Empty,
    /// All the rows that were wanted are a peer's.
    Contended,
    /// Rows were marked, as published or as refused.
    Fruitful,
    Interrupted,
}

impl Rounds {
    pub(super) async fn run(mut self) -> Result<(), BoxError> {
        let stopping = self.stopping.clone();
        let mut failures = 0;
        while !stopping.is_cancelled() {
            match self.round(&stopping).await {
                Ok(()) => failures = 0,
                Err(error) if self.has_wrong_tls_settings(&error) => {
                    return Err(format!("the TLS handshake failed: {error}").into());
                }
                Err(error) if error.is_lasting() || stopping.is_cancelled() => {
                    return Err(error.into());
                }
                Err(error) => {
                    failures += 1;
                    let (gate, retry_in) = (self.cx.name(), Backoff::REDIAL.after(failures));
                    tracing::warn!(gate, %error, ?retry_in, "the database failed");
                    stopping.run_until_cancelled(sleep(retry_in)).await;
                }
            }
        }
        // A gate that never started follows nothing that did any work.
        if self.cx.follows_another() && self.shared.ready.is_cancelled() {
            let left =
                |why| format!("the last round failed, so rows may wait for another relay: {why}");
            self.last_round().await.map_err(left)?;
        }
        Ok(())
    }

    /// Once TLS has worked, the same error can be a handshake that a restart cut short.
    fn has_wrong_tls_settings(&self, error: &Error) -> bool {
        let is_from_tls = matches!(error, Error::Database(sqlx::Error::Tls(_)));
        (is_from_tls || is_tls_mismatch(error)) && !self.shared.ready.is_cancelled()
    }

    async fn round(&mut self, stopping: &CancellationToken) -> Result<(), Error> {
        if !self.shared.ready.is_cancelled() {
            let check =
                answered(DATABASE_TIMEOUT, OUTBOX.check(&self.relay.table, &self.relay.pool));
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
    async fn last_round(&mut self) -> Result<(), BoxError> {
        const TOO_LATE: &str = "the deadline is too near";
        let expiring = self.expiring.clone();
        let newest = expiring.run_until_cancelled(answered(LAST_TIMEOUT, self.newest_row())).await;
        let through = newest.ok_or(TOO_LATE)??;
        loop {
            match self.pass(Wanted::Untried { through }, &expiring).await? {
                Pass::Empty => return Ok(()),
                Pass::Contended => sleep(PEER_POLL).await,
                Pass::Fruitful => {}
                Pass::Interrupted => return Err(TOO_LATE.into()),
            }
        }
    }

    async fn newest_row(&self) -> sqlx::Result<i64> {
        let mut lease = Lease::acquire(&self.relay.pool).await?;
        let newest = self.relay.table.sql("SELECT coalesce(max(id), 0) FROM {table}");
        let newest = sqlx::query_scalar(newest).fetch_one(&mut *lease).await?;
        lease.release();
        Ok(newest)
    }

    /// Takes the oldest rows while they fill its batches. When they do not, it takes turns with a
    /// walk through the keys, so that no number of held rows can hide the others. Neither costs more
    /// as the table grows.
    async fn pass(&mut self, wanted: Wanted, until: &CancellationToken) -> sqlx::Result<Pass> {
        let (mut pass, mut cursor, mut walks) = (Pass::Empty, String::new(), false);
        let (mut refusals, mut rests) = (0, 0);
        loop {
            let window = if walks { Window::KeysAfter(&cursor) } else { Window::Oldest };
            let Some((sighting, outcome)) = self.batch(window, wanted, until).await? else {
                return Ok(Pass::Interrupted);
            };
            let (confirmed, refused) = (outcome.confirmed.len(), outcome.refused.len());
            pass = pass.max(match sighting {
                Sighting { wanted: 0, .. } => Pass::Empty,
                Sighting { taken: 0, .. } => Pass::Contended,
                _ if confirmed + refused == 0 => Pass::Empty,
                _ => Pass::Fruitful,
            });
            let Some(last_key) = sighting.more_after else { return Ok(pass) };
            if walks {
                cursor = last_key;
            }
            walks = !walks && confirmed * 2 < self.relay.batch_size;

            refusals += refused + outcome.declined;
            if confirmed > 0 {
                (refusals, rests) = (0, 0);
            } else if sighting.taken > 0 && refusals >= OUTAGE {
                rests += 1;
                // The last round tries each row only once, and has no time to rest.
                self.stopping.run_until_cancelled(sleep(REST.after(rests))).await;
            }
        }
    }

    /// `None` if `until` fired before any row was handed to the publisher.
    async fn batch(
        &mut self,
        window: Window<'_>,
        wanted: Wanted,
        until: &CancellationToken,
    ) -> sqlx::Result<Option<(Sighting, Outcome)>> {
        let limit = if self.stopping.is_cancelled() { LAST_TIMEOUT } else { DATABASE_TIMEOUT };
        let lease = answered(limit, Lease::acquire(&self.relay.pool));
        let Some(lease) = until.run_until_cancelled(lease).await else { return Ok(None) };
        let mut lease = lease?;
        let claim = answered(DATABASE_TIMEOUT, self.relay.claim(&mut lease, window, wanted));
        let claim = until.run_until_cancelled(claim).await;
        let Some(claim) = claim.filter(|_| !until.is_cancelled()) else { return Ok(None) };
        let Claim { tx, keys, sighting } = claim?;
        if sighting.taken == 0 {
            if let Some(Ok(())) = until.run_until_cancelled(answered(limit, tx.rollback())).await {
                lease.release();
            }
            return Ok(Some((sighting, Outcome::default())));
        }
        let outcome = self.publish(tx, &keys).await?;
        if self.stopping.is_cancelled() {
            self.wake_peers(lease).await;
        } else {
            lease.release();
        }
        Ok(Some((sighting, outcome)))
    }

    /// Those that found their keys taken went to sleep, and this relay may not come back for them.
    async fn wake_peers(&self, mut lease: Lease) {
        let notify =
            sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(&*self.relay.table.bare);
        let notify = answered(LAST_TIMEOUT, notify.execute(&mut *lease));
        // If it fails, their next poll finds the rows.
        if let Some(Ok(_)) = self.expiring.run_until_cancelled(notify).await {
            lease.release();
        }
    }
}
