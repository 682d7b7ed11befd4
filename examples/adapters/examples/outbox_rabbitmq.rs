//! An API that writes to an outbox at `DATABASE_URL`, and a relay to the queue `orders` at
//! `AMQP_URL`: `curl -d pears 127.0.0.1:8080/orders/7`. Stop it with Ctrl-C.

use std::{env, sync::Arc};

use axum::{Router, extract::Path, http::StatusCode, routing::post};
use lameduck::{Lameduck, Report};
use lameduck_http::{Listener, Server};
use lameduck_postgres::{Event, Outbox, Record, sqlx::PgPool};
use lameduck_rabbitmq::lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    options::BasicPublishOptions, types::ShortString,
};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let outbox = Outbox::new("outbox")?;
    outbox.migrate(&pool).await?;

    let properties = ConnectionProperties::default().enable_auto_recover();
    let rabbitmq = Connection::connect(&env::var("AMQP_URL")?, properties).await?;
    let channel = Arc::new(rabbitmq.create_channel().await?);
    channel.confirm_select(Default::default()).await?;
    let relay = outbox.relay(pool.clone());
    let relay = relay.publish(async move |record| publish(&channel, record).await);

    let place = async move |Path(order): Path<String>, item: String| {
        let placed = place(&pool, &outbox, order, item).await;
        if placed.is_ok() { StatusCode::CREATED } else { StatusCode::INTERNAL_SERVER_ERROR }
    };
    let app = Router::new().route("/orders/{order}", post(place));
    duck.add("api", Server::new(Listener::bind("127.0.0.1:8080").await?, app));
    duck.add("relay", relay).after("api"); // It publishes what the last requests wrote.

    Ok(duck.run().await)
}

async fn place(pool: &PgPool, outbox: &Outbox, order: String, item: String) -> anyhow::Result<()> {
    let mut tx = pool.begin().await?;
    // The order's own rows are written here too.
    outbox.enqueue(&mut tx, Event::new("orders", order, item)).await?;
    Ok(tx.commit().await?)
}

async fn publish(channel: &Channel, record: Record) -> anyhow::Result<()> {
    let persistent = BasicProperties::default().with_delivery_mode(2);
    let properties = persistent.with_message_id(record.message_id().into());
    // Without `mandatory`, RabbitMQ confirms a message that no queue took.
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let queue = ShortString::try_new(record.topic())?;
    let sent =
        channel.basic_publish("".into(), queue, options, record.payload(), properties).await?;
    anyhow::ensure!(matches!(sent.await?, Confirmation::Ack(None)), "no queue took it");
    Ok(())
}
