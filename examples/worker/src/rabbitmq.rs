use lameduck::Lameduck;
use lameduck_rabbitmq::{Consumer, Queue};

use crate::{Args, Journal};

pub(crate) fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let consumer = Consumer::new(Queue::connect(&args.url, args.source()?))
        .concurrency(args.concurrency)
        .state(journal)
        .handle(async |job, cx| {
            let id = cx.state().work(job.body()).await?;
            anyhow::Ok(job.reply(id).await?)
        });
    duck.add("rabbitmq", consumer);
    Ok(())
}
