//! A stream with a consumer group, or a channel, on Redis.

use std::{cell::Cell, time::Duration};

use anyhow::Context;
use lameduck_redis::redis::{
    self, AsyncConnectionConfig, AsyncTypedCommands, Client, aio::MultiplexedConnection,
};

use super::{Leftovers, Rig, Route, arguments, unique_name};

/// The consumer group.
pub const GROUP: &str = "workers";
/// The variables that hold the URLs of Redis 8 and Redis 7.
pub const SERVERS: [&str; 2] = ["REDIS_URL", "REDIS7_URL"];
const KEPT_SECONDS: i64 = 600;

async fn connect(route: &Route) -> anyhow::Result<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let client = Client::open(route.direct.as_str())?;
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .context("connecting to Redis")
}

/// A new stream, which the server deletes after a while.
#[derive(Debug)]
pub struct Stream {
    /// Its key.
    pub name: String,
    /// How workers reach it.
    pub route: Route,
    /// The workers' lease. It starts out so long that a stranded entry counts as lost.
    pub lease: Duration,
    /// The field that holds the job.
    pub field: &'static str,
    /// The harness's own connection.
    pub connection: MultiplexedConnection,
}

impl Stream {
    /// On one of the [`SERVERS`]. With a `round_trip`, workers go through a proxy.
    pub async fn new(server: &str, round_trip: Option<Duration>) -> anyhow::Result<Self> {
        let (name, route) = (unique_name(), Route::to(server, round_trip).await?);
        let mut connection = connect(&route).await?;
        connection.xgroup_create_mkstream(&name, GROUP, "0").await?;
        connection.expire(&name, KEPT_SECONDS).await?;
        Ok(Self { name, route, lease: Duration::from_secs(3_600), field: "body", connection })
    }
}

impl Rig for Stream {
    fn arguments(&self) -> Vec<String> {
        let more =
            ["--group", GROUP, "--lease", &self.lease.as_millis().to_string()].map(Into::into);
        [arguments("redis-stream", &self.route.url, &self.name), more.into()].concat()
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let mut adds = redis::pipe();
        jobs.iter().fold(adds.expire(&self.name, KEPT_SECONDS), |adds, job| {
            adds.xadd(&self.name, "*", &[(self.field, job)])
        });
        Ok(adds.exec_async(&mut self.connection.clone()).await?)
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.connection = connect(&self.route).await?;
        Ok(self.connection.ping().await.map(drop)?)
    }

    async fn discard(&self) -> anyhow::Result<()> {
        Ok(self.connection.clone().del(&self.name).await.map(drop)?)
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let groups = self.connection.clone().xinfo_groups(&self.name).await?.groups;
        let group = groups.first().context("the group is gone")?;
        let waiting = group.pending + group.lag.context("the group's lag is unknown")?;
        Ok(Leftovers { waiting: waiting as u64, dead_lettered: 0 })
    }
}

/// A new channel, of which every worker gets every message.
#[derive(Debug)]
pub struct Channel {
    /// Its name.
    pub name: String,
    /// How workers reach it.
    pub route: Route,
    connection: MultiplexedConnection,
    copies: Cell<u64>,
}

impl Channel {
    /// On one of the [`SERVERS`]. With a `round_trip`, workers go through a proxy.
    pub async fn new(server: &str, round_trip: Option<Duration>) -> anyhow::Result<Self> {
        let route = Route::to(server, round_trip).await?;
        Ok(Self {
            name: unique_name(),
            connection: connect(&route).await?,
            route,
            copies: 0.into(),
        })
    }
}

impl Rig for Channel {
    fn arguments(&self) -> Vec<String> {
        arguments("redis-pubsub", &self.route.url, &self.name)
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let mut sends = redis::pipe();
        jobs.iter().fold(sends.ping().ignore(), |sends, job| sends.publish(&self.name, job));
        let receivers: Vec<u64> = sends.query_async(&mut self.connection.clone()).await?;
        self.copies.set(self.copies.get() + receivers.iter().sum::<u64>());
        Ok(())
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        Ok(Leftovers::default())
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.connection = connect(&self.route).await?;
        Ok(self.connection.ping().await.map(drop)?)
    }

    fn copies(&self) -> Option<u64> {
        Some(self.copies.get())
    }
}
