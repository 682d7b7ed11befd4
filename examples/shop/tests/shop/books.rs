//! What PostgreSQL and Kafka hold.

use std::time::Duration;

use anyhow::{Context, Result};
use drill::{PATIENCE, patiently, rigs::broker_url};
use lameduck_postgres::sqlx;
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::Headers,
};
use shop::orders::Order;

use crate::deployment::Deployment;

pub const UNCHARGED: &str = "orders WHERE charged_at IS NULL";

impl Deployment {
    /// Waits until `SELECT count(*) FROM` this gives 0.
    pub async fn runs_out_of(&self, rows: &str) -> Result<()> {
        let none_is_left = async {
            while self.database.count(rows).await? > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        patiently(&format!("the end of {rows}"), none_is_left).await?
    }

    /// The table, by id.
    pub async fn orders(&self) -> Result<Vec<Order>> {
        let rows = sqlx::query_as("SELECT id, customer, cents FROM orders ORDER BY id");
        let rows = rows.fetch_all(&self.database.pool).await?.into_iter();
        Ok(rows.map(|(id, customer, cents)| Order { id, customer, cents }).collect())
    }

    pub async fn charged_cents(&self) -> Result<i64> {
        let sum =
            sqlx::query_scalar("SELECT coalesce(sum(charged_cents), 0)::bigint FROM accounts");
        Ok(sum.fetch_one(&self.database.pool).await?)
    }

    /// Every record of the topic with its `traceparent`, by id.
    pub async fn announcements(&self) -> Result<Vec<(Order, String)>> {
        let topic = self.name.clone();
        tokio::task::spawn_blocking(move || read_whole(&topic)).await?
    }
}

fn read_whole(topic: &str) -> Result<Vec<(Order, String)>> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker_url("KAFKA_URL")?)
        .set("group.id", topic)
        .set("enable.auto.commit", "false")
        .create()?;
    let (mut partitions, mut length) = (TopicPartitionList::new(), 0);
    for partition in consumer.fetch_metadata(Some(topic), PATIENCE)?.topics()[0].partitions() {
        partitions.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
        length += consumer.fetch_watermarks(topic, partition.id(), PATIENCE)?.1;
    }
    consumer.assign(&partitions)?;

    let mut records = Vec::new();
    for _ in 0..length {
        let record = consumer.poll(PATIENCE).context("Kafka went silent")??;
        let mut headers = record.headers().into_iter().flat_map(|headers| headers.iter());
        let parent = headers.find(|header| header.key == "traceparent").and_then(|h| h.value);
        let order = serde_json::from_slice(record.payload().unwrap_or_default())?;
        records.push((order, String::from_utf8(parent.unwrap_or_default().into())?));
    }
    records.sort();
    Ok(records)
}
