//! A backlog of small messages on real Kafka.

use std::cell::RefCell;

use drill::rigs::{
    kafka::{Protocol, Topic},
    unique_name,
};
use lameduck_consumer::Source;
use lameduck_kafka::{
    Topics,
    rdkafka::{
        ClientConfig,
        consumer::{CommitMode, Consumer as _, StreamConsumer},
    },
};

use crate::{
    broker::{Broker, Place, by_hand, lameduck, library, plain},
    case::{Case, Interface},
    race::{Bench, Sample},
    slow, workload,
};

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let (kafka, case) = (&Kafka::new(12), Case::of(1_000_000));
    let runners = [
        lameduck(kafka, case),
        plain("rdkafka, fetch.queue.backoff.ms=10", kafka, case),
        library("ruststream-inline", kafka, case),
        library("shove", kafka, case),
    ];
    bench.race("kafka", &runners).await?;
    let stock =
        by_hand("rdkafka, default settings", kafka, case, |p, c| at_least_once(p, c, "1000"));
    bench.race("stock-kafka", &[lameduck(kafka, case), stock]).await?;
    let case = Case { interface: Interface::Batches, ..case };
    bench
        .race("batches-kafka", &[lameduck(kafka, case), library("shove-batches", kafka, case)])
        .await?;
    slow::on(bench, "kafka-12-partitions", kafka).await?;
    slow::on(bench, "kafka-1-partition", &Kafka::new(1)).await?;
    workload::memory(bench, &Kafka::new(1)).await
}

/// Each run is a new group, so one topic serves all runs with the same backlog.
pub struct Kafka {
    partitions: i32,
    filled: RefCell<Option<(String, Topic)>>,
}

impl Kafka {
    pub fn new(partitions: i32) -> Self {
        Self { partitions, filled: None.into() }
    }
}

impl Broker for Kafka {
    const TRANSPORT: &str = "kafka";
    type Rig = Topic;

    async fn rig(&self, case: Case) -> anyhow::Result<Topic> {
        let mut rig = Topic::new(self.partitions, Protocol::Eager).await?;
        rig.keys = 10_007;
        match case.round_trip {
            Some(round_trip) => rig.behind_proxy(round_trip).await,
            None => Ok(rig),
        }
    }

    fn place(rig: &Topic) -> Place {
        Place { url: rig.url.clone(), source: rig.name.clone(), group: unique_name() }
    }

    fn source(place: Place) -> impl Source {
        Topics::connect(place.url, place.group, [place.source])
    }

    async fn plain(place: Place, case: Case) -> anyhow::Result<()> {
        at_least_once(place, case, "10").await
    }

    async fn with_backlog(
        &self,
        case: Case,
        run: impl AsyncFnOnce(Place) -> anyhow::Result<Sample>,
    ) -> anyhow::Result<Sample> {
        let backlog = format!("{:?}", (case.count, case.size, case.round_trip));
        let rig = match self.filled.take().filter(|(kept, _)| *kept == backlog) {
            Some((_, rig)) => rig,
            None => {
                let rig = self.rig(case).await?;
                workload::fill(&rig, case.count, case.size).await.map(|()| rig)?
            }
        };
        let sample = run(Self::place(&rig)).await;
        self.filled.replace(Some((backlog, rig)));
        sample
    }
}

/// One message at a time, which is all that storing offsets allows.
async fn at_least_once(place: Place, case: Case, fetch_backoff: &str) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", place.url).set("group.id", place.group);
    config.set("auto.offset.reset", "earliest").set("enable.auto.offset.store", "false");
    let consumer: StreamConsumer = config.set("fetch.queue.backoff.ms", fetch_backoff).create()?;
    consumer.subscribe(&[&place.source])?;
    for number in 0..case.count {
        let message = consumer.recv().await?;
        case.handle(number).await;
        consumer.store_offset_from_message(&message)?;
    }
    consumer.commit_consumer_state(CommitMode::Sync)?;
    // Its destructor waits for 100 ms, which is not timed.
    std::thread::spawn(|| drop(consumer));
    Ok(())
}
