//! Small messages through handlers that do nothing.

use drill::rigs::nats::{GROUP, Stream, Subject as Rig};
use futures_util::TryStreamExt;
use lameduck_consumer::Source;
use lameduck_nats::{
    Consumer, JetStream, Subject,
    async_nats::{
        self, ConnectOptions,
        jetstream::{self, consumer::PullConsumer},
    },
};

use crate::{
    broker::{Broker, Place, lameduck, library, plain},
    case::{Case, Interface},
    race::{Bench, Sample, runner},
    slow, workload,
};

const PUBLISHED: u64 = 200_000;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let (nats, case) = (&Nats, Case::of(40_000));
    let runners = [
        lameduck(nats, case),
        plain("async-nats, a task each, double_ack", nats, case),
        library("ruststream", nats, case),
        library("shove", nats, case),
    ];
    bench.race("jetstream", &runners).await?;
    let stock = plain("async-nats, double_ack in turn", nats, Case { concurrency: 1, ..case });
    bench.race("stock-jetstream", &[lameduck(nats, case), stock]).await?;
    let case = Case { interface: Interface::Batches, ..case };
    bench
        .race("batches-jetstream", &[lameduck(nats, case), library("shove-batches", nats, case)])
        .await?;
    slow::on(bench, "jetstream", nats).await?;
    workload::memory(bench, nats).await?;

    let runners = [runner("lameduck", core), runner("async-nats, bare", bare)];
    bench.race_for(15, "nats", &runners).await?;
    let rig = async || Rig::new(None).await;
    slow::live(bench, "nats", rig, |rig| Subject::connect(&rig.route.url, &rig.name)).await
}

pub struct Nats;

impl Broker for Nats {
    const TRANSPORT: &str = "jetstream";
    type Rig = Stream;

    async fn rig(&self, case: Case) -> anyhow::Result<Stream> {
        let config =
            jetstream::consumer::pull::Config { max_ack_pending: 4_096, ..Stream::patient() };
        Stream::new(config, case.round_trip).await
    }

    fn place(rig: &Stream) -> Place {
        Place { url: rig.route.url.clone(), source: rig.name.clone(), group: GROUP.into() }
    }

    fn source(place: Place) -> impl Source {
        JetStream::connect(place.url, place.source, place.group)
    }

    async fn plain(place: Place, case: Case) -> anyhow::Result<()> {
        let context = jetstream::new(async_nats::connect(place.url).await?);
        let consumer: PullConsumer =
            context.get_consumer_from_stream(place.group, place.source).await?;
        let messages = consumer.stream().max_messages_per_batch(case.prefetch.into()).messages();
        let ack = async |message: jetstream::Message| {
            message.double_ack().await.map_err(anyhow::Error::from_boxed)
        };
        case.plain(messages.await?.err_into(), ack).await
    }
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
