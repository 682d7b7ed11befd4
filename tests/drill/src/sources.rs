//! Every consumer adapter behind one type, for the drills that treat them all alike.

use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;

use crate::{
    Proxy, Rig,
    rigs::{Leftovers, bullmq, kafka, mqtt, nats, postgres, rabbitmq, redis},
};

/// Short, so that a killed worker's jobs come again soon.
const SHORT_LEASE: Duration = Duration::from_secs(3);

/// A transport, in one of the configurations that drain differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Source {
    RabbitmqClassic,
    RabbitmqQuorum,
    KafkaEager,
    KafkaCooperative,
    KafkaConsumer,
    MqttShared,
    MqttPersistent,
    Nats,
    Jetstream,
    /// With `max_deliver=1`.
    JetstreamOnce,
    RedisStream,
    Redis7Stream,
    RedisPubsub,
    Bullmq,
    Outbox,
}

/// The rig of a [`Source`].
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum AnyRig {
    Rabbitmq(Box<rabbitmq::Queue>),
    Kafka(Box<kafka::Topic>),
    Mqtt(Box<mqtt::Topic>),
    Nats(Box<nats::Subject>),
    Jetstream(Box<nats::Stream>),
    RedisStream(Box<redis::Stream>),
    RedisPubsub(Box<redis::Channel>),
    Bullmq(Box<bullmq::Queue>),
    Outbox(Box<postgres::Database>, Option<Proxy>),
}

impl Source {
    /// All of them.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// Its broker's name in `tests/brokers`.
    pub fn broker(self) -> &'static str {
        match self {
            Self::RabbitmqClassic | Self::RabbitmqQuorum => "rabbitmq",
            Self::KafkaEager | Self::KafkaCooperative | Self::KafkaConsumer => "kafka",
            Self::MqttShared | Self::MqttPersistent => "mosquitto",
            Self::Nats | Self::Jetstream | Self::JetstreamOnce => "nats",
            Self::RedisStream | Self::RedisPubsub | Self::Bullmq => "redis",
            Self::Redis7Stream => "redis7",
            Self::Outbox => "postgres",
        }
    }

    /// Whether a job that a worker did not finish comes again.
    pub fn redelivers(self) -> bool {
        !matches!(self, Self::MqttShared | Self::Nats | Self::JetstreamOnce | Self::RedisPubsub)
    }

    /// Whether one unfinished job keeps those behind it from being acknowledged.
    pub fn settles_by_prefix(self) -> bool {
        matches!(self.broker(), "kafka" | "mosquitto")
    }

    /// With a `round_trip`, workers go through a proxy. Unless it is `for_faults`, leases are so
    /// long that a job which waits for one counts as lost.
    pub async fn rig(
        self,
        round_trip: Option<Duration>,
        for_faults: bool,
    ) -> anyhow::Result<AnyRig> {
        let lease = if for_faults { SHORT_LEASE } else { Duration::from_secs(3_600) };
        let queue = async |kind| {
            let mut queue = rabbitmq::Queue::new(kind).await?;
            queue.persistent = for_faults;
            if let Some(round_trip) = round_trip {
                queue = queue.behind_proxy(round_trip).await?;
            }
            anyhow::Ok(AnyRig::Rabbitmq(queue.into()))
        };
        let topic = async |protocol| {
            let topic = kafka::Topic::new(12, protocol).await?;
            let mut topic = if for_faults { topic.for_kills() } else { topic };
            if let Some(round_trip) = round_trip {
                topic = topic.behind_proxy(round_trip).await?;
            }
            anyhow::Ok(AnyRig::Kafka(topic.into()))
        };
        let filter =
            async |kind| anyhow::Ok(AnyRig::Mqtt(mqtt::Topic::new(kind, round_trip).await?.into()));
        let consumer = async |max_deliver| {
            let mut config = nats::Stream::patient();
            (config.max_deliver, config.ack_wait) = (max_deliver, lease);
            anyhow::Ok(AnyRig::Jetstream(nats::Stream::new(config, round_trip).await?.into()))
        };
        let group = async |server| {
            let stream = redis::Stream::new(server, round_trip).await?;
            anyhow::Ok(AnyRig::RedisStream(redis::Stream { lease, ..stream }.into()))
        };
        Ok(match self {
            Self::RabbitmqClassic => queue(rabbitmq::Kind::Classic).await?,
            Self::RabbitmqQuorum => queue(rabbitmq::Kind::Quorum).await?,
            Self::KafkaEager => topic(kafka::Protocol::Eager).await?,
            Self::KafkaCooperative => topic(kafka::Protocol::Cooperative).await?,
            Self::KafkaConsumer => topic(kafka::Protocol::Consumer).await?,
            Self::MqttShared => filter(mqtt::Kind::Shared).await?,
            Self::MqttPersistent => filter(mqtt::Kind::Persistent).await?,
            Self::Nats => AnyRig::Nats(nats::Subject::new(round_trip).await?.into()),
            Self::Jetstream => consumer(-1).await?,
            Self::JetstreamOnce => consumer(1).await?,
            Self::RedisStream => group(redis::SERVERS[0]).await?,
            Self::Redis7Stream => group(redis::SERVERS[1]).await?,
            Self::RedisPubsub => AnyRig::RedisPubsub(
                redis::Channel::new(redis::SERVERS[0], round_trip).await?.into(),
            ),
            Self::Bullmq => {
                let mut queue = bullmq::Queue::new().await?;
                if for_faults {
                    queue = queue.without_attempts();
                    queue.lease = Some(lease);
                }
                if let Some(round_trip) = round_trip {
                    queue = queue.behind_proxy(round_trip).await?;
                }
                AnyRig::Bullmq(queue.into())
            }
            Self::Outbox => {
                let (mut database, mut proxy) = (postgres::Database::new().await?, None);
                if let Some(round_trip) = round_trip {
                    proxy.insert(database.behind_proxy().await?).set_delay(round_trip);
                }
                AnyRig::Outbox(database.into(), proxy)
            }
        })
    }
}

impl AnyRig {
    /// The proxy, which it must have.
    pub fn proxy(&self) -> anyhow::Result<&Proxy> {
        match self {
            Self::Rabbitmq(rig) => rig.proxy(),
            Self::Kafka(rig) => rig.proxy(),
            Self::Mqtt(rig) => rig.route.proxy(),
            Self::Nats(rig) => rig.route.proxy(),
            Self::Jetstream(rig) => rig.route.proxy(),
            Self::RedisStream(rig) => rig.route.proxy(),
            Self::RedisPubsub(rig) => rig.route.proxy(),
            Self::Bullmq(rig) => rig.proxy(),
            Self::Outbox(_, proxy) => proxy.as_ref().context("this outbox has no proxy"),
        }
    }
}

macro_rules! on_the_rig {
    ($any:ident, $rig:ident => $call:expr) => {
        match $any {
            AnyRig::Rabbitmq($rig) => $call,
            AnyRig::Kafka($rig) => $call,
            AnyRig::Mqtt($rig) => $call,
            AnyRig::Nats($rig) => $call,
            AnyRig::Jetstream($rig) => $call,
            AnyRig::RedisStream($rig) => $call,
            AnyRig::RedisPubsub($rig) => $call,
            AnyRig::Bullmq($rig) => $call,
            AnyRig::Outbox($rig, _) => $call,
        }
    };
}

impl Rig for AnyRig {
    fn arguments(&self) -> Vec<String> {
        on_the_rig!(self, rig => rig.arguments())
    }

    fn workers(&self) -> usize {
        on_the_rig!(self, rig => rig.workers())
    }

    fn keys(&self) -> Option<u64> {
        on_the_rig!(self, rig => rig.keys())
    }

    fn copies(&self) -> Option<u64> {
        on_the_rig!(self, rig => rig.copies())
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        on_the_rig!(self, rig => rig.publish(jobs).await)
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        on_the_rig!(self, rig => rig.leftovers().await)
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        on_the_rig!(self, rig => rig.reconnect().await)
    }
}
