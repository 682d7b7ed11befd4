//! A topic at `KAFKA_URL`, or on librdkafka's mock cluster, and a group that reads it.

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use lameduck_kafka::rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, NewTopic, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    mocking::MockCluster,
    producer::{DefaultProducerContext, FutureProducer, FutureRecord},
};

use super::{Leftovers, Rig, broker_url, unique_name};
use crate::{PATIENCE, Proxy, patiently};

/// librdkafka's in-process stand-in for a cluster.
pub type Mock = MockCluster<'static, DefaultProducerContext>;

/// How a group rebalances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    /// The classic protocol, in which every member gives up everything.
    Eager,
    /// The classic protocol with `cooperative-sticky`.
    Cooperative,
    /// `group.protocol=consumer`.
    Consumer,
}

/// A new topic. A job's key is its ID modulo [`keys`](Self::keys).
pub struct Topic {
    /// Its name, and its group's.
    pub name: String,
    /// The address that workers use.
    pub url: String,
    /// The workers' settings, beyond the address and the group.
    pub settings: Vec<(&'static str, String)>,
    /// How many different keys there are.
    pub keys: u64,
    /// The harness's own producer.
    pub producer: FutureProducer,
    partitions: i32,
    observer: Arc<BaseConsumer>,
    proxy: Option<Proxy>,
}

impl Topic {
    /// Creates a topic at `KAFKA_URL`.
    pub async fn new(partitions: i32, protocol: Protocol) -> anyhow::Result<Self> {
        Self::with(partitions, protocol, &[]).await
    }

    /// Creates a topic with settings of its own.
    pub async fn with(
        partitions: i32,
        protocol: Protocol,
        more: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let topic = Self::at(broker_url("KAFKA_URL")?, partitions, protocol)?;
        let admin: AdminClient<_> = topic.brokers().create()?;
        let new = NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(-1));
        let new = more.iter().fold(new, |new, (key, value)| new.set(key, value));
        for created in admin.create_topics([&new], &Default::default()).await? {
            created.map_err(|(_, code)| anyhow!("creating a topic: {code}"))?;
        }
        // A new topic is announced a moment before its partitions can be used.
        let usable = async { while topic.ends().await.is_err() {} };
        patiently("the new topic", usable).await.map(|()| topic)
    }

    /// Creates a topic on the mock, which rebalances as Kafka does only with the newer protocol.
    pub fn on_mock(mock: &Mock, partitions: i32) -> anyhow::Result<Self> {
        let topic = Self::at(mock.bootstrap_servers(), partitions, Protocol::Consumer)?;
        mock.create_topic(&topic.name, partitions, 1)?;
        Ok(topic)
    }

    fn at(url: String, partitions: i32, protocol: Protocol) -> anyhow::Result<Self> {
        let (name, mut config) = (unique_name(), ClientConfig::new());
        config.set("bootstrap.servers", &url);
        let producer =
            config.clone().set("enable.idempotence", "true").set("linger.ms", "1").create()?;
        let observer = Arc::new(config.set("group.id", &name).create()?);
        let quick = ("heartbeat.interval.ms", "100");
        let settings = match protocol {
            Protocol::Eager => vec![quick],
            Protocol::Cooperative => {
                vec![quick, ("partition.assignment.strategy", "cooperative-sticky")]
            }
            Protocol::Consumer => vec![("group.protocol", "consumer")],
        };
        let settings = settings.into_iter().map(|(key, value)| (key, value.to_owned())).collect();
        Ok(Self { name, url, settings, keys: 120, producer, partitions, observer, proxy: None })
    }

    /// Adds a setting for the workers.
    pub fn set(mut self, key: &'static str, value: impl ToString) -> Self {
        self.settings.push((key, value.to_string()));
        self
    }

    /// Has the group notice a killed member soon. The newer protocol leaves that to the broker.
    pub fn for_kills(self) -> Self {
        let classic = self.settings.iter().all(|(key, _)| *key != "group.protocol");
        if classic { self.set("session.timeout.ms", 2_000) } else { self }
    }

    /// Puts a proxy between the workers and the one broker.
    pub async fn behind_proxy(self, round_trip: Duration) -> anyhow::Result<Self> {
        let proxy = Proxy::start(self.url.clone(), round_trip).await?;
        // The broker tells its clients where to connect next, as a host and a 32-bit port.
        let (host, port) = self.url.rsplit_once(':').context("KAFKA_URL must be host:port")?;
        let advertised = |port: u32| [host.as_bytes(), &port.to_be_bytes()].concat();
        proxy.rewrite_replies(advertised(port.parse()?), advertised(proxy.address.port().into()));
        Ok(Self { url: proxy.address.to_string(), proxy: Some(proxy), ..self })
    }

    /// The proxy from [`behind_proxy`](Self::behind_proxy).
    pub fn proxy(&self) -> anyhow::Result<&Proxy> {
        self.proxy.as_ref().context("this topic has no proxy")
    }

    /// Settings for a producer.
    pub fn brokers(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.url).clone()
    }

    /// Settings for a member of the group.
    pub fn config(&self) -> ClientConfig {
        let mut config = self.brokers();
        config.extend(self.settings.iter().map(|(key, value)| ((*key).into(), value.clone())));
        config.set("group.id", &self.name).clone()
    }

    /// Sends records in order, and returns once the broker has them.
    pub async fn send(
        &self,
        records: impl IntoIterator<Item = FutureRecord<'_, [u8], [u8]>>,
    ) -> anyhow::Result<()> {
        let queue = |record| self.producer.send_result(record).map_err(|(error, _)| error);
        let queued = records.into_iter().map(queue).collect::<Result<Vec<_>, _>>()?;
        for delivered in try_join_all(queued).await? {
            delivered.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    /// The group's commit in each partition.
    pub async fn committed(&self) -> anyhow::Result<Vec<Option<i64>>> {
        let (observer, mut list) = (Arc::clone(&self.observer), TopicPartitionList::new());
        list.add_partition_range(&self.name, 0, self.partitions - 1);
        let look_up = move || observer.committed_offsets(list, PATIENCE);
        let list = tokio::task::spawn_blocking(look_up).await??;
        let offset = |offset| if let Offset::Offset(offset) = offset { Some(offset) } else { None };
        Ok(list.elements().iter().map(|element| offset(element.offset())).collect())
    }

    /// Where each partition ends.
    pub async fn ends(&self) -> anyhow::Result<Vec<i64>> {
        let (observer, name, count) =
            (Arc::clone(&self.observer), self.name.clone(), self.partitions);
        let look_up = move || {
            // Or it would keep asking a leader that has gone.
            observer.fetch_metadata(Some(&name), PATIENCE)?;
            let end = |partition| Ok(observer.fetch_watermarks(&name, partition, PATIENCE)?.1);
            (0..count).map(end).collect()
        };
        tokio::task::spawn_blocking(look_up).await?
    }
}

impl Rig for Topic {
    fn arguments(&self) -> Vec<String> {
        let mut arguments = super::arguments("kafka", &self.url, &self.name);
        arguments.push(format!("--group={}", self.name));
        arguments.extend(self.settings.iter().map(|(key, value)| format!("--set={key}={value}")));
        arguments
    }

    fn keys(&self) -> Option<u64> {
        Some(self.keys)
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        let key = |job: &String| {
            let id: u64 = job.split(' ').next().unwrap_or_default().parse()?;
            anyhow::Ok((id % self.keys).to_string())
        };
        let keys = jobs.iter().map(key).collect::<Result<Vec<_>, _>>()?;
        let records = jobs.iter().zip(&keys).map(|(job, key)| {
            FutureRecord::to(&self.name).key(key.as_bytes()).payload(job.as_bytes())
        });
        self.send(records).await
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let lags = self.ends().await?.into_iter().zip(self.committed().await?);
        let waiting = lags.map(|(end, committed)| end.abs_diff(committed.unwrap_or(0))).sum();
        Ok(Leftovers { waiting, dead_lettered: 0 })
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic").field("name", &self.name).finish_non_exhaustive()
    }
}
