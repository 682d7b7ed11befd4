//! The commands that move entries between a group's consumers.
//!
//! `XCLAIM` does not check who has an entry. So each is first looked up with `XPENDING`, and then
//! claimed only if it is at least as idle as it was, which a claim by a peer would have undone.

use std::time::Duration;

use lameduck_consumer::SourceError;
use redis::{Cmd, FromRedisValue, Pipeline, aio::MultiplexedConnection};
use tokio::sync::Mutex;

use crate::dial::classify;

/// The consumer that holds what was handed back, where peers can find it without a scan.
pub(super) const RETURNED: &str = "lameduck-returned";
const ALL: usize = i32::MAX as usize;

pub(super) struct Group {
    connection: MultiplexedConnection,
    pub(super) key: String,
    pub(super) name: String,
    /// Used by one session only, so that nobody else ever adds to its entries.
    pub(super) consumer: String,
    pub(super) lease: Duration,
    /// Keeps a renewal from taking back an entry that is being handed back.
    moving: Mutex<()>,
}

/// A row of `XPENDING`.
pub(super) struct Pending {
    pub(super) id: String,
    pub(super) consumer: Vec<u8>,
    idle_millis: u64,
    pub(super) deliveries: u64,
}

impl Group {
    pub(super) fn new(
        connection: MultiplexedConnection,
        key: &str,
        name: &str,
        lease: Duration,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "lameduck".into());
        let consumer = format!("{host}-{}-{:016x}", std::process::id(), fastrand::u64(..));
        Self { connection, key: key.into(), name: name.into(), consumer, lease, moving: ().into() }
    }

    /// A command that starts with the key and the group.
    pub(super) fn command(&self, name: &str) -> Cmd {
        let mut command = redis::cmd(name);
        command.arg(&self.key).arg(&self.name);
        command
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, SourceError> {
        command.query_async(&mut self.connection.clone()).await.map_err(classify)
    }

    pub(super) async fn run(&self, pipeline: &Pipeline) -> Result<(), SourceError> {
        if pipeline.is_empty() {
            return Ok(());
        }
        pipeline.exec_async(&mut self.connection.clone()).await.map_err(classify)
    }

    /// Finds a missing group or permission before an entry depends on it. No entry has the id 0.
    pub(super) async fn check(&self) -> Result<(), SourceError> {
        self.pending_of(&self.consumer, 1).await?;
        let mut commands = redis::pipe();
        commands.add_command(self.command("XCLAIM")).arg(RETURNED).arg(0).arg("0-0");
        commands.add_command(self.command("XACK")).arg("0-0");
        self.run(&commands).await
    }

    pub(super) async fn pending_of(
        &self,
        consumer: &str,
        most: usize,
    ) -> Result<Vec<Pending>, SourceError> {
        self.pending(self.command("XPENDING").arg(&["-", "+"]).arg(most).arg(consumer)).await
    }

    /// The entries of any consumer whose lease has run out.
    pub(super) async fn expired(&self, most: usize) -> Result<Vec<Pending>, SourceError> {
        let mut command = self.command("XPENDING");
        self.pending(command.arg("IDLE").arg(self.lease_millis()).arg(&["-", "+"]).arg(most)).await
    }

    async fn pending(&self, command: &Cmd) -> Result<Vec<Pending>, SourceError> {
        let row = |(id, consumer, idle_millis, deliveries)| Pending {
            id,
            consumer,
            idle_millis,
            deliveries,
        };
        Ok(self.query::<Vec<_>>(command).await?.into_iter().map(row).collect())
    }

    pub(super) fn lease_millis(&self) -> u64 {
        self.lease.as_millis() as u64
    }

    /// Resets the idle time of the `chosen` entries that are still ours.
    pub(super) async fn renew(&self, chosen: impl Fn(&str) -> bool) -> Result<(), SourceError> {
        let _moving = self.moving.lock().await;
        let mut claims = redis::pipe();
        for entry in self.pending_of(&self.consumer, ALL).await? {
            if chosen(&entry.id) {
                self.reassign(&mut claims, &entry, &self.consumer);
            }
        }
        self.run(&claims).await
    }

    /// Hands back those of `consumer`'s entries for which `refund` says how many deliveries to take
    /// off their count.
    pub(super) async fn hand_back(
        &self,
        consumer: &str,
        refund: impl Fn(&str) -> Option<u64>,
    ) -> Result<(), SourceError> {
        let _moving = self.moving.lock().await;
        let mut claims = redis::pipe();
        for entry in self.pending_of(consumer, ALL).await? {
            if let Some(refund) = refund(&entry.id) {
                // Idle since 1970, so that consumers of any make will claim it.
                let claim = self.reassign(&mut claims, &entry, RETURNED).arg("TIME").arg(1);
                claim.arg("RETRYCOUNT").arg(entry.deliveries.saturating_sub(refund));
            }
        }
        self.run(&claims).await
    }

    pub(super) async fn hand_back_all(&self, consumer: &str) -> Result<(), SourceError> {
        self.hand_back(consumer, |_| Some(0)).await
    }

    fn reassign<'a>(
        &self,
        claims: &'a mut Pipeline,
        entry: &Pending,
        to: &str,
    ) -> &'a mut Pipeline {
        let claim = claims.add_command(self.command("XCLAIM"));
        claim.arg(to).arg(entry.idle_millis).arg(&entry.id).arg("JUSTID")
    }

    /// Removes our consumer, unless it has entries, which would go with it.
    pub(super) async fn leave(&self) -> Result<(), SourceError> {
        if !self.pending_of(&self.consumer, 1).await?.is_empty() {
            return self.hand_back_all(&self.consumer).await;
        }
        let mut delete = redis::cmd("XGROUP");
        delete.arg("DELCONSUMER").arg(&self.key).arg(&self.name).arg(&self.consumer);
        // An empty consumer does no harm, so a user need not be allowed to do this.
        if let Err(error) = self.query::<()>(&delete).await {
            tracing::debug!(error = %error.into_inner(), "the consumer stays in its group");
        }
        Ok(())
    }
}
