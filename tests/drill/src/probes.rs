//! Figures that a rolling restart cannot isolate.

use std::time::Duration;

use tokio::time::sleep;
use worker::unix_micros;

use crate::{Ledger, Process, Program, Rig, Spread};

/// The time from a worker's exit until an idle peer starts what it gave back. It is negative if the
/// peer had started by then.
pub async fn handover(rig: &impl Rig, program: &Program, rounds: usize) -> anyhow::Result<Spread> {
    const CONCURRENCY: usize = 4;
    let mut samples = Vec::new();
    for _ in 0..rounds {
        let ledger = Ledger::new()?;
        let mut worker = ledger.worker(program, &rig.arguments(), CONCURRENCY);
        let leaving = Process::start(&mut worker).await?;
        // The last of them waits in the worker's prefetch.
        let millis = |id| if id < CONCURRENCY { 400 } else { 0 };
        rig.publish(&Vec::from_iter((0..=CONCURRENCY).map(|id| format!("{id} {}", millis(id)))))
            .await?;
        ledger.awaits(CONCURRENCY, |entry| !entry.done).await?;

        let peer = Process::start(&mut worker).await?;
        let exit = leaving.terminate().await?;
        let entries = ledger.awaits(2 * (CONCURRENCY + 1), |_| true).await?;
        samples.extend(entries.iter().find(|e| e.pid == peer.pid).map(|first| first.at - exit.at));
        peer.terminate().await?;
    }
    Ok(Spread::of(samples))
}

/// The time from the signal until a worker that has had nothing to do is gone.
pub async fn idle_exit(rig: &impl Rig, program: &Program, rounds: usize) -> anyhow::Result<Spread> {
    let (ledger, mut samples) = (Ledger::new()?, Vec::new());
    for _ in 0..rounds {
        let idle = Process::start(&mut ledger.worker(program, &rig.arguments(), 16)).await?;
        // Into the middle of its long poll, if it has one.
        sleep(Duration::from_millis(fastrand::u64(20..120))).await;
        let exit = idle.terminate().await?;
        anyhow::ensure!(exit.code == Some(0), "{}", exit.log);
        samples.push(exit.took().as_micros().try_into()?);
    }
    Ok(Spread::of(samples))
}

/// The share of a core that an idle worker uses, and the time from publishing a lone job until it
/// starts. Linux only.
pub async fn at_rest(rig: &impl Rig, program: &Program) -> anyhow::Result<(f64, Spread)> {
    const REST: Duration = Duration::from_secs(3);
    let (ledger, mut latencies) = (Ledger::new()?, Vec::new());
    let worker = Process::start(&mut ledger.worker(program, &rig.arguments(), 16)).await?;
    for id in 0..41 {
        let published = unix_micros();
        rig.publish(&[format!("{id} 0")]).await?;
        let start = ledger.awaits(1, |entry| entry.id == id).await?[0].at;
        // The first waits for the subscription too.
        latencies.extend((id > 0).then_some(start - published));
        sleep(Duration::from_millis(fastrand::u64(10..40))).await;
    }
    let before = worker.cpu_time()?;
    sleep(REST).await;
    let cpu = worker.cpu_time()?.saturating_sub(before).div_duration_f64(REST);
    worker.terminate().await.map(|_| (cpu, Spread::of(latencies)))
}

/// A worker's peak resident memory in KiB, after it has worked off a backlog of 1 KB jobs. Linux
/// only.
pub async fn peak_memory(rig: &impl Rig, program: &Program, backlog: usize) -> anyhow::Result<u64> {
    let jobs: Vec<_> = (0..backlog).map(|id| format!("{:1000}", format!("{id} 0"))).collect();
    for chunk in jobs.chunks(1_000) {
        rig.publish(chunk).await?;
    }
    let ledger = Ledger::new()?;
    let worker = Process::start(&mut ledger.worker(program, &rig.arguments(), 64)).await?;
    ledger.awaits(backlog, |entry| entry.done).await?;

    let peak = worker.status("VmHWM")?;
    worker.terminate().await.map(|_| peak)
}
