use std::sync::Arc;

use lameduck_mqtt::rumqttc::{AsyncClient, Event, Outgoing, Packet, QoS};
use tokio_util::task::TaskTracker;
use worker::{Args, Journal};

/// rumqttc's loop with manual acks, and a task for each message, bounded by the broker's window.
/// At the signal: take no more, wait for the tasks, disconnect.
pub(super) async fn run(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let id = args.group.as_deref().unwrap_or_default();
    let mut options = worker::mqtt::options_v3(&args.url, id)?;
    options.set_clean_session(id.is_empty()).set_manual_acks(true);
    let ((client, mut events), tasks) = (AsyncClient::new(options, 100), TaskTracker::new());
    client.subscribe(args.source()?, QoS::AtLeastOnce).await?;

    let poll = async {
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::SubAck(_)) => println!("ready"),
                Event::Incoming(Packet::Publish(job)) if !tasks.is_closed() => {
                    let (client, journal) = (client.clone(), Arc::clone(&journal));
                    tasks.spawn(async move {
                        journal.work(&job.payload).await?;
                        anyhow::Ok(client.ack(&job).await?)
                    });
                }
                Event::Outgoing(Outgoing::Disconnect) => return anyhow::Ok(()),
                _ => {}
            }
        }
    };
    let drain = async {
        stop.await;
        tasks.close();
        tasks.wait().await;
        Ok(client.disconnect().await?)
    };
    tokio::try_join!(poll, drain).map(drop)
}
