use std::sync::Arc;

use lameduck_kafka::rdkafka::{
    Message,
    consumer::{Consumer, StreamConsumer},
};
use worker::{Args, Journal};

use super::tasks::Tasks;

/// rdkafka's at-least-once loop, which stores each offset after its work and commits on a timer,
/// with a task for each message. At the signal: wait for the tasks, and close.
pub(super) async fn run(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let mut config = worker::kafka::config(args)?;
    config.set("auto.offset.reset", "earliest").set("enable.auto.offset.store", "false");
    let consumer: Arc<StreamConsumer> = Arc::new(config.create()?);
    consumer.subscribe(&[args.source()?])?;
    println!("ready");

    let (tasks, mut stop) = (Tasks::new(args.concurrency)?, std::pin::pin!(stop));
    loop {
        let message = tokio::select! {
            biased;
            _ = &mut stop => return tasks.finish().await,
            message = consumer.recv() => message?.detach(),
        };
        let (consumer, journal) = (Arc::clone(&consumer), Arc::clone(&journal));
        let work = async move {
            journal.work(message.payload().unwrap_or_default()).await?;
            Ok(consumer.store_offset(message.topic(), message.partition(), message.offset())?)
        };
        tasks.spawn(work).await?;
    }
}
