use std::{pin::pin, sync::Arc};

use anyhow::Context;
use futures_util::StreamExt;
use lameduck_redis::redis::{AsyncTypedCommands, Client, streams::StreamReadOptions};
use worker::{Args, Journal};

use super::tasks::Tasks;

/// At the signal: drop the read, wait.
pub(super) async fn stream(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let (client, key, group) = (Client::open(&*args.url)?, args.source()?, args.group()?);
    let mut reader = client.get_multiplexed_async_connection().await?;
    let acker = client.get_multiplexed_async_connection().await?;
    let options = StreamReadOptions::default().group(group, std::process::id());
    let options = options.count(args.concurrency).block(250);
    println!("ready");

    let (tasks, mut stop, keys) = (Tasks::new(args.concurrency)?, pin!(stop), [key]);
    loop {
        let reply = tokio::select! {
            _ = &mut stop => break,
            reply = reader.xread_options(&keys, &[">"], &options) => reply?,
        };
        for entry in reply.into_iter().flat_map(|reply| reply.keys).flat_map(|key| key.ids) {
            let (journal, mut acker) = (Arc::clone(&journal), acker.clone());
            let (key, group) = (key.to_owned(), group.to_owned());
            let work = async move {
                journal.work(&entry.get::<Vec<u8>>("body").context("no body")?).await?;
                Ok(acker.xack(key, group, &[entry.id]).await.map(drop)?)
            };
            tasks.spawn(work).await?;
        }
    }
    tasks.finish().await
}

/// At the signal: stop reading, wait.
pub(super) async fn channel(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let mut pubsub = Client::open(&*args.url)?.get_async_pubsub().await?;
    pubsub.subscribe(args.source()?).await?;
    println!("ready");

    let tasks = Tasks::new(args.concurrency)?;
    {
        let mut jobs = pin!(pubsub.into_on_message().take_until(stop));
        while let Some(job) = jobs.next().await {
            let journal = Arc::clone(&journal);
            tasks
                .spawn(async move { journal.work(job.get_payload_bytes()).await.map(drop) })
                .await?;
        }
    }
    tasks.finish().await
}
