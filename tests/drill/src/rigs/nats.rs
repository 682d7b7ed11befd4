//! A subject, or a stream with a pull consumer, at `NATS_URL`.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{FutureExt, StreamExt, future::try_join_all};
use lameduck_nats::async_nats::{
    Client, ConnectOptions, RequestErrorKind, Subscriber,
    jetstream::{
        self,
        consumer::{PullConsumer, pull},
        stream,
    },
};
use tokio::{sync::Mutex, task::coop::unconstrained};

use super::{Leftovers, Rig, Route, arguments, unique_name};

/// The queue group, or the consumer.
pub const GROUP: &str = "workers";

async fn connect(round_trip: Option<Duration>) -> anyhow::Result<(Route, Client)> {
    let route = Route::to("NATS_URL", round_trip).await?;
    let client = ConnectOptions::new().subscription_capacity(1 << 24).connect(&route.direct).await;
    Ok((route, client.context("connecting to NATS_URL")?))
}

/// A new subject for a queue group. Every job is a request.
#[derive(Debug)]
pub struct Subject {
    /// Its name.
    pub name: String,
    /// How workers reach it.
    pub route: Route,
    /// The harness's own client.
    pub client: Client,
    inbox: String,
    /// With the number of requests.
    replies: Mutex<(Subscriber, u64)>,
}

impl Subject {
    /// With a `round_trip`, workers go through a proxy.
    pub async fn new(round_trip: Option<Duration>) -> anyhow::Result<Self> {
        let (route, client) = connect(round_trip).await?;
        let (name, inbox) = (format!("open.{}", unique_name()), client.new_inbox());
        let replies = Mutex::new((client.subscribe(format!("{inbox}.*")).await?, 0));
        Ok(Self { name, route, client, inbox, replies })
    }

    /// Returns once the server has all that was published.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let answer = self.client.request(self.client.new_inbox(), "".into()).await;
        ensure!(answer.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders));
        Ok(())
    }

    /// How many requests got no reply. Ask once, when no worker runs.
    pub async fn unanswered(&self) -> anyhow::Result<u64> {
        self.flush().await?;
        let (replies, requests) = &mut *self.replies.lock().await;
        let arrived = std::iter::from_fn(|| unconstrained(replies.next()).now_or_never()?);
        let ids: HashSet<_> = arrived.filter(|r| r.status.is_none()).map(|r| r.payload).collect();
        Ok(*requests - ids.len() as u64)
    }
}

impl Rig for Subject {
    fn arguments(&self) -> Vec<String> {
        [arguments("nats", &self.route.url, &self.name), vec!["--group".into(), GROUP.into()]]
            .concat()
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let (_, requests) = &mut *self.replies.lock().await;
        for job in jobs {
            *requests += 1;
            let (subject, inbox) = (self.name.clone(), format!("{}.{requests}", self.inbox));
            self.client.publish_with_reply(subject, inbox, job.clone().into()).await?;
        }
        self.flush().await
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.flush().await
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        Ok(Leftovers::default())
    }
}

/// A new stream, whose messages expire after a while, and its one consumer.
#[derive(Debug)]
pub struct Stream {
    /// Its name, and its subject.
    pub name: String,
    /// How workers reach it.
    pub route: Route,
    /// The harness's own context.
    pub context: jetstream::Context,
    /// The consumer that workers pull from.
    pub consumer: PullConsumer,
}

impl Stream {
    /// With an `ack_wait` so long that a stranded message counts as lost.
    pub fn patient() -> pull::Config {
        pull::Config { ack_wait: Duration::from_secs(3_600), ..Default::default() }
    }

    /// With a `round_trip`, workers go through a proxy.
    pub async fn new(config: pull::Config, round_trip: Option<Duration>) -> anyhow::Result<Self> {
        let ((route, client), name) = (connect(round_trip).await?, unique_name());
        let context = jetstream::new(client);
        let stream = context.create_stream(stream::Config {
            name: name.clone(),
            max_age: Duration::from_secs(600),
            ..Default::default()
        });
        let config = pull::Config { durable_name: Some(GROUP.into()), ..config };
        let consumer = stream.await?.create_consumer(config).await?;
        Ok(Self { name, route, context, consumer })
    }
}

impl Rig for Stream {
    fn arguments(&self) -> Vec<String> {
        let group = vec!["--group".into(), GROUP.into()];
        [arguments("jetstream", &self.route.url, &self.name), group].concat()
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let mut acks = Vec::new();
        for job in jobs {
            acks.push(
                self.context.publish(self.name.clone(), job.clone().into()).await?.into_future(),
            );
        }
        Ok(try_join_all(acks).await.map(drop)?)
    }

    async fn discard(&self) -> anyhow::Result<()> {
        Ok(self.context.delete_stream(&self.name).await.map(drop)?)
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let info = self.consumer.get_info().await?;
        Ok(Leftovers { waiting: info.num_pending + info.num_ack_pending as u64, dead_lettered: 0 })
    }
}
