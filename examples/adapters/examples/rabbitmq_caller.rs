//! Declares the queue `orders` at `AMQP_URL`, and places orders for the `rabbitmq` example to answer.
//!
//! Its argument is the number of orders. It ends by printing how many are waiting in the queue.

use anyhow::Context;
use futures_util::TryStreamExt;
use lameduck_rabbitmq::lapin::{
    BasicProperties, Connection,
    options::{BasicConsumeOptions, QueueDeclareOptions},
};

const REPLIES: &str = "amq.rabbitmq.reply-to";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let count: usize = std::env::args().nth(1).context("how many orders?")?.parse()?;
    let connection = Connection::connect(&std::env::var("AMQP_URL")?, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let declare = || channel.queue_declare("orders".into(), durable, Default::default());
    declare().await?;

    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies =
        channel.basic_consume(REPLIES.into(), "".into(), no_ack, Default::default()).await?;
    for number in 0..count {
        let item = format!("item {number}");
        let properties = BasicProperties::default().with_reply_to(REPLIES.into());
        let (exchange, queue, options) = ("".into(), "orders".into(), Default::default());
        channel.basic_publish(exchange, queue, options, item.as_bytes(), properties).await?;
    }
    for _ in 0..count {
        let reply = replies.try_next().await?.context("the replies have ended")?;
        println!("{}", String::from_utf8_lossy(&reply.data));
    }
    println!("{} waiting", declare().await?.message_count());
    Ok(())
}
