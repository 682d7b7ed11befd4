//! A backlog of small messages through handlers that do nothing.

use drill::rigs::rabbitmq::{Kind, Queue as Rig};
use futures_util::TryStreamExt;
use lameduck_consumer::Source;
use lameduck_rabbitmq::{
    Queue,
    lapin::{Connection, message::Delivery},
};

use crate::{
    broker::{Broker, Place, lameduck, library, plain},
    case::{Case, Interface},
    race::Bench,
    slow, workload,
};

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let case = Case::of(40_000);
    for (row, kind) in [("rabbitmq-classic", Kind::Classic), ("rabbitmq-quorum", Kind::Quorum)] {
        let runners = [
            lameduck(&kind, case),
            plain("lapin, a task each", &kind, case),
            library("ruststream", &kind, case),
            library("shove", &kind, case),
        ];
        bench.race(row, &runners).await?;
    }
    bench.worst_of("rabbitmq");
    let (kind, case) = (&Kind::Classic, Case { interface: Interface::Batches, ..case });
    bench
        .race("batches-rabbitmq", &[lameduck(kind, case), library("shove-batches", kind, case)])
        .await?;
    slow::on(bench, "rabbitmq", kind).await?;
    workload::memory(bench, kind).await
}

impl Broker for Kind {
    const TRANSPORT: &str = "rabbitmq";
    type Rig = Rig;

    async fn rig(&self, case: Case) -> anyhow::Result<Rig> {
        let rig = Rig::new(*self).await?;
        match case.round_trip {
            Some(round_trip) => rig.behind_proxy(round_trip).await,
            None => Ok(rig),
        }
    }

    fn place(rig: &Rig) -> Place {
        Place { url: rig.url.clone(), source: rig.name.clone(), group: "none".into() }
    }

    fn source(place: Place) -> impl Source {
        Queue::connect(place.url, place.source)
    }

    async fn plain(place: Place, case: Case) -> anyhow::Result<()> {
        let connection = Connection::connect(&place.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.basic_qos(case.prefetch, Default::default()).await?;
        let (options, arguments) = Default::default();
        let deliveries = channel.basic_consume(place.source.into(), "".into(), options, arguments);
        let ack =
            async |delivery: Delivery| Ok(delivery.ack(Default::default()).await.map(drop)?);
        case.plain(deliveries.await?.err_into(), ack).await?;
        Ok(connection.close(200, "bye".into()).await?)
    }
}
