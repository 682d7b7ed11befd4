use std::{fmt, sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use lameduck_postgres::Record;
use lameduck_rabbitmq::lapin::{
    self, BasicProperties, Channel, Confirmation, Connection,
    options::BasicPublishOptions,
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable, ShortString},
};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio::sync::Mutex;

use crate::Config;

/// The outbox topic whose rows go to Kafka.
pub(crate) const ORDERS: &str = "orders";
/// The outbox topic whose rows go to RabbitMQ.
pub(crate) const CHARGES: &str = "charges";

const PERSISTENT: u8 = 2;

/// Sends the outbox's rows to their brokers. Cloning it is cheap.
#[derive(Clone)]
pub struct Publisher(Arc<Brokers>);

struct Brokers {
    kafka: FutureProducer,
    topic: String,
    /// Dialled on first use, and again when it is lost.
    rabbitmq: Mutex<Option<(Connection, Channel)>>,
    amqp_url: String,
    queue: ShortString,
}

impl Publisher {
    /// Waits for neither broker: while one is down, its rows stay in the outbox.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut kafka = config.kafka();
        kafka.set("enable.idempotence", "true");
        // Below the relay's 10 s, so that no message is still queued when its row is retried.
        kafka.set("message.timeout.ms", "8000");
        Ok(Self(Arc::new(Brokers {
            kafka: kafka.create()?,
            topic: config.orders_topic.clone(),
            rabbitmq: Mutex::new(None),
            amqp_url: config.amqp_url.clone(),
            queue: ShortString::try_new(&config.charges_queue)?,
        })))
    }

    /// Returns `Ok` only once the broker has confirmed the message.
    pub async fn publish(self, row: Record) -> anyhow::Result<()> {
        match row.topic() {
            ORDERS => self.0.send_to_kafka(&row).await,
            CHARGES => self.0.send_to_rabbitmq(&row).await,
            other => bail!("no broker takes the topic {other:?}"),
        }
    }

    /// Hangs up. There is nothing to flush, since the relay awaited every message.
    pub async fn close(self) -> lapin::Result<()> {
        match self.0.rabbitmq.lock().await.take() {
            Some((connection, _)) if connection.status().connected() => {
                connection.close(REPLY_SUCCESS, "shutting down".into()).await
            }
            _ => Ok(()),
        }
    }
}

impl Brokers {
    async fn send_to_kafka(&self, row: &Record) -> anyhow::Result<()> {
        let headers = row.headers().chain([("message-id", row.message_id())]);
        let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(value) })
        });
        let message = FutureRecord::to(&self.topic).key(row.key()).payload(row.payload());
        let delivered = self.kafka.send(message.headers(headers), Duration::ZERO).await;
        delivered.map(drop).map_err(|(error, _)| error.into())
    }

    async fn send_to_rabbitmq(&self, row: &Record) -> anyhow::Result<()> {
        let mut headers = FieldTable::default();
        for (name, value) in row.headers() {
            headers.insert(ShortString::try_new(name)?, AMQPValue::LongString(value.into()));
        }
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(row.message_id().into())
            .with_headers(headers);
        // Without `mandatory`, RabbitMQ confirms a message that no queue took.
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let (channel, queue) = (self.channel().await?, self.queue.clone());
        let sent = channel.basic_publish("".into(), queue, options, row.payload(), properties);
        ensure!(matches!(sent.await?.await?, Confirmation::Ack(None)), "no queue took it");
        Ok(())
    }

    async fn channel(&self) -> lapin::Result<Channel> {
        let mut link = self.rabbitmq.lock().await;
        if let Some((_, channel)) = &*link
            && channel.status().connected()
        {
            return Ok(channel.clone());
        }
        let connection = Connection::connect(&self.amqp_url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        *link = Some((connection, channel.clone()));
        Ok(channel)
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
