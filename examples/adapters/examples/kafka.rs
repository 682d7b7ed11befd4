//! Reads the topic `orders` at `KAFKA_URL`, and writes to `shipments` and `orders-dead`.

use lameduck::{Lameduck, Report};
use lameduck_kafka::{
    Consumer, Context, Message, Output, Topics, Verdict,
    rdkafka::{ClientConfig, producer::FutureRecord},
};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;
    let brokers = std::env::var("KAFKA_URL")?;

    // No order is committed before its shipment has been delivered.
    let shipments = Output::new(ClientConfig::new().set("bootstrap.servers", &brokers))?;
    let orders = Topics::connect(brokers, "shipping", ["orders"]);
    let orders = orders.output(&shipments).dead_letter("orders-dead");
    duck.add("orders", Consumer::new(orders).concurrency(32).state(shipments).handle(on_order));

    Ok(duck.run().await)
}

async fn on_order(order: Message, cx: Context<Output>) -> anyhow::Result<Verdict> {
    let Ok(item) = str::from_utf8(order.body()) else { return Ok(Verdict::DeadLetter) };
    let shipment = format!("ship {item}");
    let record = FutureRecord { key: order.key(), ..FutureRecord::to("shipments") };
    cx.state().send(record.payload(&shipment)).await?;
    Ok(Verdict::Ack)
}
