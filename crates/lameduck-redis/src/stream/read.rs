//! Blocking reads that are always awaited: Redis goes on with one whose caller has left, and its
//! entries would wait for their lease to run out.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use lameduck_consumer::{Lane, SourceError};
use redis::{Value, aio::MultiplexedConnection};
use tokio::time::timeout;

use super::{Entry, group::Group};
use crate::dial::{PING_INTERVAL, Server, classify};

/// Short, since the shutdown has to wait it out where `CLIENT UNBLOCK` is not permitted.
const BLOCK: Duration = Duration::from_millis(250);

/// A connection for reads alone, because a blocked one holds up all that is behind it.
pub(super) struct Reader {
    connection: MultiplexedConnection,
    client_id: Option<i64>,
    ended: AtomicBool,
}

impl Reader {
    pub(super) async fn connect(server: &Server) -> Result<Self, SourceError> {
        let mut connection = server.connection().await?;
        let client_id = redis::cmd("CLIENT").arg("ID").query_async(&mut connection).await.ok();
        Ok(Self { connection, client_id, ended: false.into() })
    }

    pub(super) async fn read_until_paused(
        &self,
        group: &Group,
        lane: &Lane<Entry>,
    ) -> Result<(), SourceError> {
        let mut connection = self.connection.clone();
        let mut unblock = pin!(self.unblock_when_paused(group, lane));
        loop {
            let Ok(room) = timeout(PING_INTERVAL, lane.room()).await else {
                self.ping(group).await?;
                continue;
            };
            let Some(room) = room else { break };
            let mut read = redis::cmd("XREADGROUP");
            read.arg("GROUP").arg(&group.name).arg(&group.consumer).arg("COUNT").arg(room);
            read.arg("BLOCK").arg(BLOCK.as_millis() as u64).arg("STREAMS").arg(&group.key).arg(">");
            let reply = tokio::select! {
                biased;
                reply = read.query_async(&mut connection) => reply.map_err(classify)?,
                never = &mut unblock => never,
            };
            if let Some(entries) = entries_of_only_stream(reply) {
                lane.deliver(Entry::list(entries, |_| 1)?);
            }
        }
        self.ended.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Waits for a read that the deadline cut off, which can still add to our entries.
    pub(super) async fn await_last_read(&self, group: &Group) -> Result<(), SourceError> {
        if self.ended.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.ping(group).await
    }

    /// With a command that the user is known to be allowed.
    async fn ping(&self, group: &Group) -> Result<(), SourceError> {
        let mut ack = group.command("XACK");
        ack.arg("0-0").exec_async(&mut self.connection.clone()).await.map_err(classify)
    }

    async fn unblock_when_paused<Never>(&self, group: &Group, lane: &Lane<Entry>) -> Never {
        lane.feed().paused().await;
        if let Some(id) = self.client_id {
            let mut unblock = redis::cmd("CLIENT");
            unblock.arg("UNBLOCK").arg(id);
            // It misses a read that has not reached the server yet.
            while let Ok(false) = group.query(&unblock).await {}
        }
        std::future::pending().await
    }
}

/// `None` if the read timed out.
fn entries_of_only_stream(reply: Value) -> Option<Value> {
    match reply {
        Value::Nil => None,
        Value::Map(mut streams) => Some(streams.pop()?.1),
        Value::Array(mut streams) => streams.pop()?.into_sequence().ok()?.pop(),
        unexpected => Some(unexpected),
    }
}
