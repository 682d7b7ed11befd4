//! Consumer groups on streams.

mod claim;
mod entry;
mod group;
mod read;
mod session;

use std::{fmt, time::Duration};

pub use entry::Entry;
use lameduck_consumer::{
    Feed, Source, SourceError,
    plumbing::{LONGEST, within},
};
use redis::Client;

use self::{group::Group, read::Reader, session::Member};
use crate::dial::Server;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// A stream's consumer group, which exists already, and how to reach it. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// It needs Redis 7 or later. Wrong credentials, a missing group or a malformed URL fail the gate
/// when it starts.
#[must_use]
pub struct Stream {
    server: Server,
    key: String,
    group: String,
    lease: Duration,
    dead_letters: Option<String>,
    /// The consumer name of the session before, which lost its connection.
    predecessor: Option<String>,
}

impl Stream {
    /// Reads on two connections of its own, which are redialled whenever one is lost.
    pub fn connect(url: impl AsRef<str>, key: impl Into<String>, group: impl Into<String>) -> Self {
        Self::new(Server::at(url.as_ref()), key.into(), group.into())
    }

    /// Like [`connect`](Self::connect), with connections from your client: the place for TLS
    /// settings.
    ///
    /// ```
    /// use lameduck_redis::{Consumer, Stream, redis::Client};
    ///
    /// fn add(duck: &lameduck::Lameduck, client: Client) {
    ///     let source = Stream::connect_with(client, "orders", "billing");
    ///     let (gate, mut orders) = Consumer::new(source).stream();
    ///     duck.add("orders", gate);
    ///     tokio::spawn(async move {
    ///         while let Some(order) = orders.next().await {
    ///             println!("order {}", order.id());
    ///             order.ack();
    ///         }
    ///     });
    /// }
    /// ```
    pub fn connect_with(client: Client, key: impl Into<String>, group: impl Into<String>) -> Self {
        Self::new(Server::of(client), key.into(), group.into())
    }

    fn new(server: Server, key: String, group: String) -> Self {
        Self { server, key, group, lease: DEFAULT_LEASE, dead_letters: None, predecessor: None }
    }

    /// How long an entry may be idle before its consumer is taken for dead and the entry is claimed.
    /// The default is 30 s.
    ///
    /// It does not limit a handler, since the lease is renewed. Give every member of a group the
    /// same one.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Adds the fields of each [dead letter](crate::Verdict::DeadLetter) to the stream at `key`.
    /// Without this, a dead letter is only acknowledged.
    pub fn dead_letter(self, key: impl Into<String>) -> Self {
        Self { dead_letters: Some(key.into()), ..self }
    }

    fn check(&self) -> Result<(), String> {
        within("lease", self.lease, SHORTEST_LEASE, LONGEST)?;
        if self.dead_letters.as_ref() == Some(&self.key) {
            Err("dead_letter names the stream itself, so dead letters would come again".into())
        } else {
            Ok(())
        }
    }
}

impl Source for Stream {
    type Message = Entry;
    type Session = Member;

    async fn open(&mut self, feed: Feed<Entry>) -> Result<Member, SourceError> {
        self.check().map_err(SourceError::fatal)?;
        let (connection, reader) =
            tokio::try_join!(self.server.connection(), Reader::connect(&self.server))?;
        let group = Group::new(connection, &self.key, &self.group, self.lease);
        group.check().await?;
        if let Some(predecessor) = &self.predecessor {
            group.hand_back_all(predecessor).await?;
        }
        self.predecessor = Some(group.consumer.clone());
        Ok(Member::new(group, reader, self.dead_letters.clone(), &feed))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("key", &self.key)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
