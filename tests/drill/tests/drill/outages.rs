//! Outages that every consumer adapter must sit out. Each test runs all adapters side by side.

use std::time::Duration;

use anyhow::{Context, ensure};
use drill::{AnyRig, Ledger, Process, Rig, Signal, Source};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use worker::unix_micros;

use crate::{rabbitmq::share_broker, support::*};

const OUTAGE: Duration = Duration::from_secs(60);

/// One worker behind a proxy, which has done job 0.
struct Trial {
    source: Source,
    rig: AnyRig,
    ledger: Ledger,
    worker: Process,
}

async fn on_each(
    sources: impl Iterator<Item = Source>,
    test: impl AsyncFn(Trial) -> Result<()>,
) -> Result<()> {
    let run = async |source: Source| {
        let (rig, ledger) = (source.rig(Some(Duration::ZERO), true).await?, Ledger::new()?);
        let worker = Process::start(&mut worker(&ledger, &rig, 10)).await?;
        rig.publish(&jobs([0])).await?;
        ledger.awaits(1, |entry| entry.done).await?;
        test(Trial { source, rig, ledger, worker }).await
    };
    let named = sources.map(async |source| run(source).await.context(format!("{source:?}")));
    let failures = Vec::from_iter(join_all(named).await.into_iter().filter_map(Result::err));
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

impl Trial {
    async fn publish(&self, ids: std::ops::Range<u64>, rest: &str) -> Result<()> {
        self.rig.publish(&Vec::from_iter(ids.map(|id| format!("{id} {rest}")))).await
    }

    /// Publishes until a new job is done. The jobs below `owed` must then be done as well.
    async fn recovers(self, owed: u64) -> Result<()> {
        let (began, mut next) = (Instant::now(), 1_000);
        while !self.ledger.entries()?.iter().any(|entry| entry.done && entry.id >= 1_000) {
            ensure!(began.elapsed() < 2 * OUTAGE, "it never recovered");
            self.publish(next..next + 1, "0").await?;
            next += 1;
            sleep(Duration::from_millis(500)).await;
        }
        for id in 0..owed {
            self.ledger.awaits(1, |entry| entry.done && entry.id == id).await?;
        }
        let exit = self.worker.terminate().await?;
        ensure!(exit.code == Some(0) && exit.log.contains("after SIGTERM"), "{}", exit.log);
        ensure!(self.rig.leftovers().await?.dead_lettered == 0, "jobs were dead-lettered");
        Ok(())
    }
}

/// Jobs finish while the broker is away. Their acknowledgements must not stand in for those of the
/// slower jobs that the next connection gets.
async fn the_broker_is_down(trial: Trial) -> Result<()> {
    trial.publish(1..6, "500").await?;
    trial.ledger.awaits(6, |entry| !entry.done).await?;
    trial.rig.proxy()?.set_down(true);
    trial.publish(6..30, "100").await?;
    sleep(OUTAGE).await;
    trial.rig.proxy()?.set_down(false);
    let owed = if trial.source.redelivers() { 30 } else { 6 };
    trial.recovers(owed).await
}

async fn the_database_is_down(trial: Trial) -> Result<()> {
    let mended = unix_micros() + i64::try_from(OUTAGE.as_micros())?;
    trial.publish(1..100, &format!("0 fail {mended}")).await?;
    sleep(OUTAGE).await;
    trial.recovers(100).await
}

async fn the_connection_is_half_open(trial: Trial) -> Result<()> {
    trial.rig.proxy()?.silence_for_the_client();
    trial.recovers(1).await
}

#[tokio::test]
async fn a_minute_without_a_broker_a_database_or_a_live_connection_mends_itself() -> Result<()> {
    let _broker = share_broker().await;
    let (broker, database, connection) = tokio::join!(
        on_each(Source::all(), the_broker_is_down),
        on_each(Source::all(), the_database_is_down),
        on_each(Source::all(), the_connection_is_half_open),
    );
    broker.context("the broker")?;
    database.context("the database")?;
    connection.context("a half-open connection")
}

#[tokio::test]
async fn a_broker_that_returns_after_the_signal_starts_no_handler() -> Result<()> {
    let _broker = share_broker().await;
    on_each(Source::all(), async |mut trial| {
        // It keeps the process alive.
        trial.publish(1..2, "4000").await?;
        trial.ledger.awaits(1, |entry| entry.id == 1).await?;
        let (proxy, dialled) = (trial.rig.proxy()?, trial.rig.proxy()?.accepted());
        proxy.set_down(true);
        until("a redial", || proxy.accepted() > dialled).await?;
        trial.publish(2..20, "0").await?;

        trial.worker.signal(Signal::SIGTERM)?;
        sleep(Duration::from_millis(500)).await;
        proxy.set_down(false);
        let dialled = proxy.accepted();
        let exit = trial.worker.exit().await?;
        ensure!(trial.ledger.entries()?.len() == 4, "a handler started or was cut: {}", exit.log);
        // The other clients reconnect by themselves, which lets them acknowledge job 1.
        let is_ours = matches!(trial.source.broker(), "rabbitmq" | "mosquitto" | "redis7");
        ensure!(!is_ours || proxy.accepted() == dialled, "it dialled again: {}", exit.log);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_panic_during_the_drain_sends_only_that_job_to_the_successor() -> Result<()> {
    let _broker = share_broker().await;
    // Where only a prefix is acknowledged, the job that panics is the last of its partition.
    on_each(Source::all().filter(|source| source.redelivers()), async |trial| {
        let mut jobs = Vec::from_iter((1..=10).map(|id| format!("{id} 2000")));
        jobs[if trial.source.settles_by_prefix() { 9 } else { 4 }] += " panic";
        trial.rig.publish(&jobs).await?;
        trial.ledger.awaits(11, |entry| !entry.done).await?;
        let exit = trial.worker.terminate().await?;
        ensure!(exit.code == Some(0) && exit.log.contains("finished 10 and"), "{}", exit.log);

        let _successor = Process::start(&mut worker(&trial.ledger, &trial.rig, 10)).await?;
        trial.ledger.awaits(1, |entry| entry.pid != exit.pid).await?;
        trial.rig.publish(&["11 0".into()]).await?;
        trial.ledger.awaits(1, |entry| entry.id == 11).await?;
        let again = trial.ledger.entries()?.into_iter().filter(|entry| entry.pid != exit.pid);
        let done_again = Vec::from_iter(again.filter(|entry| entry.id < 11).map(|entry| entry.id));
        ensure!(
            done_again.iter().all(|&id| jobs[id as usize - 1].ends_with("panic")),
            "{done_again:?}"
        );
        Ok(())
    })
    .await
}
