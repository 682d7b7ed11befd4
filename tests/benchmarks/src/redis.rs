//! Small messages through handlers that do nothing.

use drill::rigs::redis::{Channel as ChannelRig, GROUP, SERVERS, Stream as Rig};
use futures_util::{StreamExt, TryStreamExt, stream};
use lameduck_consumer::Source;
use lameduck_redis::{
    Channel, Consumer, Stream,
    redis::{
        AsyncConnectionConfig, AsyncTypedCommands, Client,
        aio::MultiplexedConnection,
        streams::{StreamId, StreamReadOptions},
    },
};

use crate::{
    broker::{Broker, Place, by_hand, lameduck, library, plain},
    case::{Case, Interface},
    race::{Bench, Sample, runner},
    slow, workload,
};

const PUBLISHED: u64 = 100_000;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let (redis, case) = (&Redis, Case::of(60_000));
    let runners = [
        lameduck(redis, case),
        plain("redis, a task and an XACK each", redis, case),
        library("shove", redis, case),
    ];
    bench.race("redis-stream", &runners).await?;
    let stock = plain("redis, an XACK each in turn", redis, Case { concurrency: 1, ..case });
    bench.race("stock-redis-stream", &[lameduck(redis, case), stock]).await?;
    let case = Case { interface: Interface::Batches, ..case };
    let runners = [
        lameduck(redis, case),
        by_hand("redis, an XACK a read", redis, case, ack_each_read),
        library("shove-batches", redis, case),
    ];
    bench.race("batches-redis-stream", &runners).await?;
    slow::on(bench, "redis-stream", redis).await?;
    workload::memory(bench, redis).await?;

    let runners = [runner("lameduck", pubsub), runner("redis, bare", bare)];
    bench.race_for(15, "redis-pubsub", &runners).await?;
    let rig = async || ChannelRig::new(SERVERS[0], None).await;
    slow::live(bench, "redis-pubsub", rig, |rig| Channel::connect(&rig.route.url, &rig.name)).await
}

pub struct Redis;

impl Broker for Redis {
    const TRANSPORT: &str = "redis-stream";
    type Rig = Rig;

    async fn rig(&self, case: Case) -> anyhow::Result<Rig> {
        // shove looks for its payload there, and the worker does not.
        let field = if case.count > 0 { "payload" } else { "body" };
        Ok(Rig { field, ..Rig::new(SERVERS[0], case.round_trip).await? })
    }

    fn place(rig: &Rig) -> Place {
        Place { url: rig.route.url.clone(), source: rig.name.clone(), group: GROUP.into() }
    }

    fn source(place: Place) -> impl Source {
        Stream::connect(place.url, place.source, place.group)
    }

    async fn plain(place: Place, case: Case) -> anyhow::Result<()> {
        let (reader, acker) = (connect(&place).await?, connect(&place).await?);
        let place = &place;
        let reads = stream::try_unfold(reader, |mut reader| async move {
            let entries = read(&mut reader, place, case).await?;
            anyhow::Ok(Some((stream::iter(entries.into_iter().map(anyhow::Ok)), reader)))
        });
        let ack = |entry: StreamId| {
            let (mut acker, key) = (acker.clone(), place.source.clone());
            async move { Ok(acker.xack(key, GROUP, &[entry.id]).await.map(drop)?) }
        };
        case.plain(reads.try_flatten().boxed(), ack).await
    }
}

async fn connect(place: &Place) -> anyhow::Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(Client::open(&*place.url)?.get_multiplexed_async_connection_with_config(&config).await?)
}

async fn read(
    connection: &mut MultiplexedConnection,
    place: &Place,
    case: Case,
) -> anyhow::Result<Vec<StreamId>> {
    let options = StreamReadOptions::default().group(GROUP, "peer").count(case.prefetch.into());
    let reply = connection.xread_options(&[&place.source], &[">"], &options.block(250)).await?;
    Ok(reply.into_iter().flat_map(|reply| reply.keys).flat_map(|key| key.ids).collect())
}

async fn ack_each_read(place: Place, case: Case) -> anyhow::Result<()> {
    let (mut connection, mut acked) = (connect(&place).await?, 0);
    while acked < case.count {
        let entries = read(&mut connection, &place, case).await?;
        let ids = Vec::from_iter(entries.iter().map(|entry| &entry.id));
        acked += connection.xack(&place.source, GROUP, &ids).await? as u64;
    }
    Ok(())
}

async fn pubsub() -> anyhow::Result<Sample> {
    let rig = ChannelRig::new(SERVERS[0], None).await?;
    let consumer = Consumer::new(Channel::connect(&rig.route.url, &rig.name));
    workload::consume_live(consumer, PUBLISHED, workload::fill(&rig, PUBLISHED, 100)).await
}

async fn bare() -> anyhow::Result<Sample> {
    let rig = ChannelRig::new(SERVERS[0], None).await?;
    let mut pubsub = Client::open(&*rig.route.url)?.get_async_pubsub().await?;
    pubsub.subscribe(&rig.name).await?;
    let publish = workload::fill(&rig, PUBLISHED, 100);
    workload::bare_loop(pubsub.into_on_message(), PUBLISHED, publish).await
}
