use std::sync::Arc;

use lameduck_bullmq::bullmq::{Error, Job, Worker, WorkerOptions};
use worker::{Args, Journal};

use crate::rigs::bullmq::connection;

/// The official worker. At the signal: close.
pub(super) async fn run(
    args: &Args,
    journal: Arc<Journal>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let process = move |job: Job, _| {
        let journal = Arc::clone(&journal);
        async move {
            let done =
                journal.work(job.data()["body"].as_str().unwrap_or_default().as_bytes()).await;
            done.map(Into::into).map_err(|error| Error::ProcessingError(error.to_string()))
        }
    };
    let (connection, concurrency) = (connection(&args.url), args.concurrency);
    let options = WorkerOptions { connection, concurrency, ..Default::default() };
    let worker = Worker::with_options(args.source()?, process, options).await?;
    println!("ready");
    stop.await;
    Ok(worker.close(25_000).await?)
}
