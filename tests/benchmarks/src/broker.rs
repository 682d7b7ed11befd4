//! What the rows of brokers that keep a backlog share.

use anyhow::Context;
use drill::Rig;
use lameduck_consumer::Source;
use tokio::{process::Command, runtime::Builder};

use crate::{
    case::Case,
    race::{Runner, Sample, Stopwatch, runner},
    workload,
};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../peers/target/release/peers");

/// Where a backlog waits.
pub struct Place {
    pub url: String,
    pub source: String,
    pub group: String,
}

pub trait Broker {
    /// As the worker names it.
    const TRANSPORT: &str;
    type Rig: Rig;

    async fn rig(&self, case: Case) -> anyhow::Result<Self::Rig>;
    fn place(rig: &Self::Rig) -> Place;
    fn source(place: Place) -> impl Source;
    /// The client library's own loop, until it has settled the backlog.
    fn plain(place: Place, case: Case)
    -> impl Future<Output = anyhow::Result<()>> + Send + 'static;

    /// Calls `run` with a new backlog.
    async fn with_backlog(
        &self,
        case: Case,
        run: impl AsyncFnOnce(Place) -> anyhow::Result<Sample>,
    ) -> anyhow::Result<Sample> {
        let rig = self.rig(case).await?;
        workload::fill(&rig, case.count, case.size).await?;
        let sample = run(Self::place(&rig)).await?;
        rig.discard().await.map(|()| sample)
    }
}

pub fn lameduck<B: Broker>(broker: &B, case: Case) -> Runner<'_> {
    let run = async move |place| on_its_runtime(case, case.lameduck(B::source(place))).await;
    runner("lameduck", move || broker.with_backlog(case, run))
}

pub fn plain<'a, B: Broker>(name: &'static str, broker: &'a B, case: Case) -> Runner<'a> {
    by_hand(name, broker, case, B::plain)
}

/// A hand-written loop, timed from connecting until it returns.
pub fn by_hand<'a, F>(
    name: &'static str,
    broker: &'a impl Broker,
    case: Case,
    consume: fn(Place, Case) -> F,
) -> Runner<'a>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let timed = move |place| async move {
        let stopwatch = Stopwatch::start()?;
        consume(place, case).await.and_then(|()| stopwatch.stop(case.count))
    };
    let run = async move |place| on_its_runtime(case, timed(place)).await;
    runner(name, move || broker.with_backlog(case, run))
}

/// Another library, in the program in `tests/peers`.
pub fn library<'a, B: Broker>(name: &'static str, broker: &'a B, case: Case) -> Runner<'a> {
    let run = async move |Place { url, source, group }| {
        let mut command = Command::new(PEERS);
        command.args([name, B::TRANSPORT, &url, &source, &group]).kill_on_drop(true);
        command.args([case.count, case.prefetch.into()].map(|number| number.to_string()));
        let output = drill::patiently(name, command.output()).await?;
        let output = output.context("starting tests/peers, which tests/bench builds")?;
        let times = String::from_utf8(output.stdout)?;
        let failure = || format!("{name}: {}", String::from_utf8_lossy(&output.stderr));
        let (wall, cpu) = times.trim().split_once(' ').with_context(failure)?;
        Ok(Sample::of(case.count, wall.parse()?, cpu.parse()?))
    };
    runner(name, move || broker.with_backlog(case, run))
}

async fn on_its_runtime(
    case: Case,
    run: impl Future<Output = anyhow::Result<Sample>> + Send + 'static,
) -> anyhow::Result<Sample> {
    let builder =
        if case.one_thread { Builder::new_current_thread } else { Builder::new_multi_thread };
    let run = move || builder().enable_all().build()?.block_on(async { tokio::spawn(run).await? });
    tokio::task::spawn_blocking(run).await?
}
