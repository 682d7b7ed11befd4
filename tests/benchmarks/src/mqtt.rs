//! A persistent session's backlog of small QoS 1 messages.

use drill::rigs::mqtt::{Kind, Topic};
use lameduck_mqtt::{
    Consumer, Subscription,
    rumqttc::v5::{AsyncClient, Event, Incoming, MqttOptions},
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    slow, workload,
};

const COUNT: u64 = 50_000;
const IN_FLIGHT: u16 = 256;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let lameduck = async || workload::consume(consumer(&filled(COUNT).await?), COUNT).await;
    let bare = async || tokio::spawn(bare_loop(options(&filled(COUNT).await?)?)).await?;
    bench
        .race("mqtt", &[runner("lameduck", lameduck), runner("rumqttc, manual acks", bare)])
        .await?;
    let consumer = async || Ok(consumer(&filled(slow::COUNT).await?));
    slow::race(bench, "mqtt-slow-handler", consumer).await
}

async fn filled(count: u64) -> anyhow::Result<Topic> {
    let rig = Topic::new(Kind::Persistent, None).await?;
    workload::fill(&rig, count, 100).await.map(|()| rig)
}

fn consumer(rig: &Topic) -> Consumer<Subscription> {
    let session = Subscription::connect(&rig.route.url, [rig.filter()]).persistent(&rig.name);
    Consumer::new(session).prefetch(IN_FLIGHT.into())
}

fn options(rig: &Topic) -> anyhow::Result<MqttOptions> {
    let (host, port) = worker::mqtt::options_v3(&rig.route.url, "")?.broker_address();
    let mut options = MqttOptions::new(&rig.name, host, port);
    let mut network = options.network_options();
    network.set_tcp_nodelay(true);
    options.set_clean_start(false).set_session_expiry_interval(Some(60)).set_manual_acks(true);
    options.set_receive_maximum(Some(IN_FLIGHT)).set_network_options(network);
    Ok(options)
}

/// Timed, like lameduck, until the broker has the last acknowledgement.
async fn bare_loop(options: MqttOptions) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let ((client, mut events), mut left) =
        (AsyncClient::new(options, 2 * usize::from(IN_FLIGHT)), COUNT);
    loop {
        match events.poll().await? {
            Event::Incoming(Incoming::Publish(message)) => {
                client.try_ack(&message)?;
                left -= 1;
                if left == 0 {
                    client.try_unsubscribe("unused")?;
                }
            }
            Event::Incoming(Incoming::UnsubAck(_)) => return stopwatch.stop(COUNT),
            _ => {}
        }
    }
}
