//! Small messages through handlers that do nothing.

use drill::rigs::nats::{GROUP, Stream, Subject as Rig};
use futures_util::{StreamExt, TryStreamExt};
use lameduck_nats::{
    Consumer, JetStream, Subject,
    async_nats::{self, ConnectOptions, jetstream::consumer::PullConsumer},
};

use crate::{
    race::{Bench, Sample, Stopwatch, runner},
    workload,
};

const BACKLOG: u64 = 30_000;
const PUBLISHED: u64 = 200_000;
const PREFETCH: usize = 256;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let ours = || runner("lameduck", async || jetstream(filled().await?).await);
    let stock = |name, confirm| {
        runner(name, move || async move { tokio::spawn(messages(filled().await?, confirm)).await? })
    };
    bench.race("jetstream", &[ours(), stock("async-nats, double_ack", Confirm::Each)]).await?;
    let tuned = [
        ours(),
        stock("async-nats, 256 double_acks at once", Confirm::EachConcurrently),
        stock("async-nats, ack unconfirmed", Confirm::Last),
    ];
    bench.race("jetstream-tuned-peers", &tuned).await?;
    workload::memory(bench, "jetstream-memory", async || {
        Stream::new(Stream::patient(), None).await
    })
    .await?;
    bench.race("nats-core", &[runner("lameduck", core), runner("async-nats, bare", bare)]).await
}

async fn filled() -> anyhow::Result<Stream> {
    let rig = Stream::new(Stream::patient(), None).await?;
    workload::fill(&rig, BACKLOG, 100).await.map(|()| rig)
}

async fn jetstream(rig: Stream) -> anyhow::Result<Sample> {
    let consumer = Consumer::new(JetStream::connect(&rig.route.url, &rig.name, GROUP));
    workload::consume(consumer.concurrency(PREFETCH).prefetch(PREFETCH), BACKLOG).await
}

#[derive(Clone, Copy)]
enum Confirm {
    Each,
    EachConcurrently,
    /// A lost connection loses the others without a word.
    Last,
}

async fn messages(rig: Stream, confirm: Confirm) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let context = async_nats::jetstream::new(async_nats::connect(&rig.route.url).await?);
    let consumer: PullConsumer = context.get_consumer_from_stream(GROUP, &rig.name).await?;
    let messages = consumer.stream().max_messages_per_batch(PREFETCH).messages().await?;
    let mut messages = messages.take(BACKLOG as usize).map_err(async_nats::Error::from);
    let consumed = async {
        if let Confirm::EachConcurrently = confirm {
            return messages
                .try_for_each_concurrent(PREFETCH, async |m| m.double_ack().await)
                .await;
        }
        for left in (0..BACKLOG).rev() {
            let message = messages.try_next().await?.ok_or("the messages ended")?;
            match confirm {
                Confirm::Last if left > 0 => message.ack().await?,
                _ => message.double_ack().await?,
            }
        }
        Ok(())
    };
    consumed.await.map_err(anyhow::Error::from_boxed)?;
    stopwatch.stop(BACKLOG)
}

async fn publish(rig: &Rig) -> anyhow::Result<()> {
    let subject = async_nats::Subject::from(&*rig.name);
    for _ in 0..PUBLISHED {
        rig.client.publish(subject.clone(), [b'x'; 100].as_slice().into()).await?;
    }
    Ok(())
}

async fn core() -> anyhow::Result<Sample> {
    let rig = Rig::new(None).await?;
    let consumer = Consumer::new(Subject::connect(&rig.route.url, &rig.name));
    workload::consume_live(consumer, PUBLISHED, publish(&rig)).await
}

async fn bare() -> anyhow::Result<Sample> {
    let rig = Rig::new(None).await?;
    let options = ConnectOptions::new().subscription_capacity(PUBLISHED as usize);
    let client = options.connect(&rig.route.url).await?;
    let messages = client.subscribe(rig.name.clone()).await?;
    // "No responders" shows that the server has the subscription.
    let _ = client.request(client.new_inbox(), "".into()).await;
    workload::bare_loop(messages, PUBLISHED, publish(&rig)).await
}
