//! Answers requests on `quotes.*` at `NATS_URL`, and works off the consumer `billing` of the stream
//! `ORDERS`. Stop it with Ctrl-C.

use lameduck::{Lameduck, Report};
use lameduck_nats::{Consumer, Context, JetStream, JetStreamMessage, Message, Subject};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?; // Signals are caught from here on.
    let url = std::env::var("NATS_URL")?;

    let quotes = Subject::connect(&url, "quotes.*").queue_group("pricing");
    duck.add("quotes", Consumer::new(quotes).handle(on_quote));
    let orders = JetStream::connect(&url, "ORDERS", "billing");
    duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));

    Ok(duck.run().await) // Exit code 0 only if nothing was cut.
}

async fn on_quote(request: Message, _cx: Context) -> anyhow::Result<()> {
    Ok(request.reply(format!("{} costs 42", request.subject())).await?)
}

async fn on_order(order: JetStreamMessage, _cx: Context) -> anyhow::Result<()> {
    let item = str::from_utf8(order.body())?; // After an error it is tried again.
    println!("billing {item}");
    Ok(()) // Only now is it acknowledged.
}
