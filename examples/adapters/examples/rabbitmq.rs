//! Answers requests from the queue `orders` at `AMQP_URL`. Stop it with Ctrl-C.

use lameduck::{Lameduck, Report};
use lameduck_rabbitmq::{Consumer, Context, Message, Queue};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?; // Signals are caught from here on.

    let orders = Queue::connect(std::env::var("AMQP_URL")?, "orders");
    duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
    duck.on_close("database", async { /* pool.close().await */ });

    Ok(duck.run().await) // Exit code 0 only if nothing was cut.
}

async fn on_order(order: Message, _cx: Context) -> anyhow::Result<()> {
    let item = str::from_utf8(order.body())?; // After an error it is tried again.
    order.reply(format!("shipped {item}")).await?;
    Ok(()) // Only now is it acknowledged.
}
