//! Shares the readings on `meters/+` at `MQTT_URL` with its peers, and publishes alarms.

use lameduck::{Lameduck, Report};
use lameduck_mqtt::{Consumer, Context, Message, Subscription};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    let readings = Subscription::connect(std::env::var("MQTT_URL")?, ["$share/alarms/meters/+"]);
    duck.add("readings", Consumer::new(readings).handle(on_reading));

    Ok(duck.run().await)
}

async fn on_reading(reading: Message, _cx: Context) -> anyhow::Result<()> {
    if reading.body() == b"overload" {
        reading.publisher().publish("alarms", reading.topic()).await?;
    }
    Ok(())
}
