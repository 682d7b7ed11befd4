//! A schema, a topic and a queue that no other test uses.

use anyhow::{Result, ensure};
use drill::rigs::{broker_url, postgres::Database, unique_name};
use lameduck_rabbitmq::lapin::{Channel, Connection};
use tokio::process::Command;

pub struct Deployment {
    pub database: Database,
    /// The name of the topic and of the queue.
    pub name: String,
    /// Where the shop finds RabbitMQ.
    pub amqp_url: String,
    rabbitmq: Channel,
}

impl Deployment {
    pub async fn new() -> Result<Self> {
        let (amqp_url, database) = (broker_url("AMQP_URL")?, Database::new().await?);
        let connection = Connection::connect(&amqp_url, Default::default()).await?;
        let rabbitmq = connection.create_channel().await?;
        let deployment = Self { database, name: unique_name(), amqp_url, rabbitmq };
        deployment.set_up().await.map(|()| deployment)
    }

    pub async fn set_up(&self) -> Result<()> {
        let output = self.command(env!("CARGO_BIN_EXE_shop-setup"))?.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("DATABASE_URL", &self.database.url)
            .env("AMQP_URL", &self.amqp_url)
            .env("KAFKA_URL", broker_url("KAFKA_URL")?)
            .env("ORDERS_TOPIC", &self.name)
            .env("CHARGES_QUEUE", &self.name);
        Ok(command)
    }

    /// Deletes the queue and its dead letters, and says how many messages each held.
    pub async fn delete_queues(&self) -> Result<(u32, u32)> {
        let delete = |name: String| self.rabbitmq.queue_delete(name.into(), Default::default());
        Ok((delete(self.name.clone()).await?, delete(format!("{}-dead", self.name)).await?))
    }
}
