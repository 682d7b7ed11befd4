use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use lameduck_nats::async_nats::{self, jetstream::consumer::PullConsumer};
use worker::{Args, Journal};

use super::tasks::Tasks;

/// At the signal: `Subscriber::drain`, wait, flush.
pub(super) async fn subject(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let client = async_nats::connect(&args.url).await?;
    let mut jobs = client.queue_subscribe(args.source()?.to_owned(), args.group()?.into()).await?;
    // "No responders" shows that the server has the subscription.
    let _ = client.request(client.new_inbox(), "".into()).await;
    println!("ready");

    let (tasks, mut stop) = (Tasks::new(args.concurrency)?, pin!(stop.fuse()));
    loop {
        let job = tokio::select! {
            _ = &mut stop => {
                jobs.drain().await?;
                continue;
            }
            job = jobs.next() => job,
        };
        let (Some(job), journal, client) = (job, Arc::clone(&journal), client.clone()) else {
            break;
        };
        let work = async move {
            let id = journal.work(&job.payload).await?.to_owned();
            let Some(inbox) = job.reply else { return Ok(()) };
            Ok(client.publish(inbox, id.into()).await?)
        };
        tasks.spawn(work).await?;
    }
    tasks.finish().await?;
    Ok(client.flush().await?)
}

/// At the signal: drop the stream of messages, wait, flush.
pub(super) async fn jetstream(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let client = async_nats::connect(&args.url).await?;
    let context = async_nats::jetstream::new(client.clone());
    let consumer: PullConsumer =
        context.get_consumer_from_stream(args.group()?, args.source()?).await?;
    let tasks = Tasks::new(args.concurrency)?;
    {
        let mut jobs = pin!(consumer.messages().await?.take_until(stop));
        println!("ready");
        while let Some(job) = jobs.next().await.transpose()? {
            let journal = Arc::clone(&journal);
            let work = async move {
                journal.work(&job.payload).await?;
                job.ack().await.map_err(anyhow::Error::from_boxed)
            };
            tasks.spawn(work).await?;
        }
    }
    tasks.finish().await?;
    Ok(client.flush().await?)
}
