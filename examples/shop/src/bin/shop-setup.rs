//! Creates the tables, the topic and the queues that are missing. Run it before a deploy.

use anyhow::{Context, bail};
use clap::Parser;
use lameduck_postgres::sqlx;
use lameduck_rabbitmq::lapin::{
    Connection,
    options::QueueDeclareOptions,
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable, ShortString},
};
use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    types::RDKafkaErrorCode,
};
use shop::{Config, Store};

const PARTITIONS: i32 = 6;
const BROKERS_DEFAULT: TopicReplication = TopicReplication::Fixed(-1);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let config = Config::parse();
    create_tables(&config).await.context("creating the tables")?;
    create_topic(&config).await.context("creating the Kafka topic")?;
    create_queues(&config).await.context("creating the RabbitMQ queues")
}

async fn create_tables(config: &Config) -> anyhow::Result<()> {
    let store = Store::connect(config).await?;
    sqlx::raw_sql(include_str!("../../schema.sql")).execute(&store.pool).await?;
    store.outbox.migrate(&store.pool).await?;
    Ok(store.keys.migrate().await?)
}

async fn create_topic(config: &Config) -> anyhow::Result<()> {
    let admin: AdminClient<_> = config.kafka().create()?;
    let topic = NewTopic::new(&config.orders_topic, PARTITIONS, BROKERS_DEFAULT);
    for created in admin.create_topics([&topic], &AdminOptions::new()).await? {
        match created {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((_, code)) => bail!(code),
        }
    }
    Ok(())
}

async fn create_queues(config: &Config) -> anyhow::Result<()> {
    let connection = Connection::connect(&config.amqp_url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let (queue, dead_letters) = (&*config.charges_queue, format!("{}-dead", config.charges_queue));
    let text = |text: &str| AMQPValue::LongString(text.into());

    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), text("quorum"));
    channel.queue_declare(ShortString::try_new(&dead_letters)?, durable, arguments.clone()).await?;
    arguments.insert("x-dead-letter-exchange".into(), text(""));
    arguments.insert("x-dead-letter-routing-key".into(), text(&dead_letters));
    channel.queue_declare(ShortString::try_new(queue)?, durable, arguments).await?;
    Ok(connection.close(REPLY_SUCCESS, "done".into()).await?)
}
