//! Jobs from an MQTT subscription.

use anyhow::{Context, bail};
use lameduck::Lameduck;
use lameduck_mqtt::{Consumer, Subscription, rumqttc};

use crate::{Args, Journal};

/// MQTT 3.1.1 options for `mqtt://host:port`.
pub fn options_v3(url: &str, client_id: &str) -> anyhow::Result<rumqttc::MqttOptions> {
    let address = url.trim_start_matches("mqtt://").rsplit_once(':');
    let (host, port) = address.context("the URL must be mqtt://host:port")?;
    Ok(rumqttc::MqttOptions::new(client_id, host, port.parse()?))
}

pub(crate) fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let filters = [args.source()?];
    let mut jobs = match args.setting("version") {
        None | Some("5") => Subscription::connect(&args.url, filters),
        Some("3") => Subscription::connect_with(options_v3(&args.url, "")?, filters),
        Some(other) => bail!("version is {other:?}, but must be 3 or 5"),
    };
    if let Some(qos) = args.setting("qos") {
        jobs = jobs.qos(rumqttc::qos(qos.parse()?)?);
    }
    if let Some(client_id) = &args.group {
        jobs = jobs.persistent(client_id);
    }
    let consumer = Consumer::new(jobs).concurrency(args.concurrency).state(journal);
    let consumer = consumer.handle(async |job, cx| {
        let id = cx.state().work(job.body()).await?;
        anyhow::Ok(job.reply(id).await?)
    });
    duck.add("mqtt", consumer);
    Ok(())
}
