//! A persistent session's backlog of small QoS 1 messages.

use drill::rigs::mqtt::{Kind, Topic};
use lameduck_mqtt::{
    Subscription,
    rumqttc::v5::{AsyncClient, Event, Incoming, MqttOptions},
};

use crate::{
    case::Case,
    race::{Bench, Sample, Stopwatch, runner},
    slow, workload,
};

const COUNT: u64 = 50_000;
const IN_FLIGHT: u16 = 256;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let lameduck = async || Case::of(COUNT).lameduck(session(&filled(COUNT).await?)).await;
    let bare = async || tokio::spawn(bare_loop(options(&filled(COUNT).await?)?)).await?;
    bench
        .race("mqtt", &[runner("lameduck", lameduck), runner("rumqttc, manual acks", bare)])
        .await?;
    let run = async || slow::consume(session(&filled(slow::COUNT).await?), async { Ok(()) }).await;
    slow::race(bench, "mqtt", run).await
}

async fn filled(count: u64) -> anyhow::Result<Topic> {
    let rig = Topic::new(Kind::Persistent, None).await?;
    workload::fill(&rig, count, 100).await.map(|()| rig)
}

fn session(rig: &Topic) -> Subscription {
    Subscription::connect(&rig.route.url, [rig.filter()]).persistent(&rig.name)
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
