//! Works off the group `billing` of the stream `orders` at `REDIS_URL`, and listens to the channel
//! `prices`. Stop it with Ctrl-C.

use anyhow::Context as _;
use lameduck::{Lameduck, Report};
use lameduck_redis::{Channel, Consumer, Context, Entry, Message, Stream};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?; // Signals are caught from here on.
    let url = std::env::var("REDIS_URL")?;

    let orders = Stream::connect(&url, "orders", "billing");
    duck.add("orders", Consumer::new(orders).concurrency(32).handle(on_order));
    duck.add("prices", Consumer::new(Channel::connect(&url, "prices")).in_order().handle(on_price));

    Ok(duck.run().await) // Exit code 0 only if nothing was cut.
}

async fn on_order(order: Entry, _cx: Context) -> anyhow::Result<()> {
    let item = order.get("item").context("no item")?; // After an error it is tried again.
    println!("billing {}", String::from_utf8_lossy(item));
    Ok(()) // Only now is it acknowledged.
}

async fn on_price(price: Message, _cx: Context) -> anyhow::Result<()> {
    println!("the price is {}", String::from_utf8_lossy(price.body()));
    Ok(())
}
