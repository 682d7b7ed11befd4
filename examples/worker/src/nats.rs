use lameduck::Lameduck;
use lameduck_nats::{Consumer, JetStream, Subject};

use crate::{Args, Journal};

pub(crate) fn add_subject(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let mut subject = Subject::connect(&args.url, args.source()?);
    if let Some(group) = &args.group {
        subject = subject.queue_group(group);
    }
    let consumer = Consumer::new(subject).concurrency(args.concurrency).state(journal);
    let consumer = consumer.handle(async |job, cx| {
        let id = cx.state().work(job.body()).await?;
        anyhow::Ok(job.reply(id).await?)
    });
    duck.add("nats", consumer);
    Ok(())
}

pub(crate) fn add_jetstream(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let consumer = Consumer::new(JetStream::connect(&args.url, args.source()?, args.group()?))
        .concurrency(args.concurrency)
        .state(journal)
        .handle(async |job, cx| cx.state().work(job.body()).await.map(drop));
    duck.add("jetstream", consumer);
    Ok(())
}
