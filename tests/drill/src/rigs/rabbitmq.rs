//! A queue at `AMQP_URL`, with a dead-letter queue behind it.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use lameduck_rabbitmq::lapin::{
    BasicProperties, Channel, Connection,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};

use super::{Leftovers, Rig, broker_url, unique_name};
use crate::Proxy;

/// A queue type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A classic queue.
    Classic,
    /// A quorum queue.
    Quorum,
}

/// A new queue, which the broker deletes once it has been unused for a while.
#[derive(Debug)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// The URL that workers use.
    pub url: String,
    /// The harness's own channel, with publisher confirms.
    pub channel: Channel,
    /// Whether a classic queue keeps its jobs through a restart.
    pub persistent: bool,
    proxy: Option<Proxy>,
}

async fn open_channel() -> anyhow::Result<Channel> {
    let connection = Connection::connect(&broker_url("AMQP_URL")?, Default::default()).await;
    let channel = connection.context("connecting to AMQP_URL")?.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok(channel)
}

impl Queue {
    /// Declares a queue.
    pub async fn new(kind: Kind) -> anyhow::Result<Self> {
        Self::with(kind, &[]).await
    }

    /// Declares a queue with more arguments.
    pub async fn with(kind: Kind, more: &[(&str, AMQPValue)]) -> anyhow::Result<Self> {
        let (name, url) = (unique_name(), broker_url("AMQP_URL")?);
        let channel = open_channel().await?;

        let text = |text: &str| AMQPValue::LongString(text.into());
        let mut arguments = FieldTable::default();
        arguments.insert("x-expires".into(), AMQPValue::LongInt(600_000));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(format!("{name}-dead").into(), durable, arguments.clone()).await?;

        arguments.insert("x-queue-type".into(), text(&format!("{kind:?}").to_lowercase()));
        arguments.insert("x-dead-letter-exchange".into(), text(""));
        arguments.insert("x-dead-letter-routing-key".into(), text(&format!("{name}-dead")));
        for (key, value) in more {
            arguments.insert((*key).into(), value.clone());
        }
        channel.queue_declare(name.as_str().into(), durable, arguments).await?;
        Ok(Self { name, url, channel, persistent: false, proxy: None })
    }

    /// Puts a proxy between the workers and the broker.
    pub async fn behind_proxy(self, round_trip: Duration) -> anyhow::Result<Self> {
        let (proxy, url) = Proxy::before(&self.url, round_trip).await?;
        Ok(Self { url, proxy: Some(proxy), ..self })
    }

    /// The proxy from [`behind_proxy`](Self::behind_proxy).
    pub fn proxy(&self) -> anyhow::Result<&Proxy> {
        self.proxy.as_ref().context("this queue has no proxy")
    }

    /// Publishes messages with the same properties.
    pub async fn publish_with(&self, jobs: &[String], with: BasicProperties) -> anyhow::Result<()> {
        let sends = jobs.iter().map(|job| {
            let (queue, body) = (self.name.as_str().into(), job.as_bytes());
            self.channel.basic_publish("".into(), queue, Default::default(), body, with.clone())
        });
        let confirms = try_join_all(try_join_all(sends).await?).await?;
        ensure!(confirms.iter().all(|confirm| confirm.is_ack()), "the broker refused a job");
        Ok(())
    }

    /// Empties a queue, and says how much it held. Unlike a count, a purge waits for all that the
    /// queue was told before.
    async fn purge(&self, queue: String) -> anyhow::Result<u64> {
        Ok(self.channel.queue_purge(queue.into(), Default::default()).await?.into())
    }
}

impl Rig for Queue {
    fn arguments(&self) -> Vec<String> {
        super::arguments("rabbitmq", &self.url, &self.name)
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let plain = BasicProperties::default();
        self.publish_with(jobs, if self.persistent { plain.with_delivery_mode(2) } else { plain })
            .await
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        self.channel = open_channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        self.channel.queue_declare(self.name.as_str().into(), passive, Default::default()).await?;
        Ok(())
    }

    async fn discard(&self) -> anyhow::Result<()> {
        self.channel.queue_delete(self.name.as_str().into(), Default::default()).await?;
        Ok(())
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        // The first purge can come just before the queue hears that a channel has closed.
        let waiting = self.purge(self.name.clone()).await? + self.purge(self.name.clone()).await?;
        Ok(Leftovers { waiting, dead_lettered: self.purge(format!("{}-dead", self.name)).await? })
    }
}
