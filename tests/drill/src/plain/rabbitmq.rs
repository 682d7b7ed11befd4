use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use lameduck_rabbitmq::lapin::Connection;
use tokio_util::task::TaskTracker;
use worker::{Args, Journal};

/// A task for each message, bounded by the prefetch. At the signal: cancel, wait, close.
pub(super) async fn run(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let connection = Connection::connect(&args.url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(args.concurrency.try_into()?, Default::default()).await?;
    let (queue, options, arguments) =
        (args.source()?.into(), Default::default(), Default::default());
    let mut consumer = channel.basic_consume(queue, "".into(), options, arguments).await?;
    println!("ready");

    let (tasks, mut stop) = (TaskTracker::new(), std::pin::pin!(stop.fuse()));
    loop {
        let delivery = tokio::select! {
            _ = &mut stop => {
                channel.basic_cancel(consumer.tag(), Default::default()).await?;
                continue;
            }
            delivery = consumer.next() => delivery.transpose()?,
        };
        let (Some(delivery), journal) = (delivery, Arc::clone(&journal)) else { break };
        tasks.spawn(async move {
            journal.work(&delivery.data).await?;
            anyhow::Ok(delivery.ack(Default::default()).await?)
        });
    }
    tasks.close();
    tasks.wait().await;
    channel.close(200, "bye".into()).await?;
    Ok(connection.close(200, "bye".into()).await?)
}
