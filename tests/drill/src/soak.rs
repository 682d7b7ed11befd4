//! Many restarts and then a long steady load, on every adapter side by side.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::{
    Drill, Figures, Ledger, Load, Process, Program, Rig, Source,
    restarts::await_the_rest,
    servers::{Caller, Client, Instance, ServerDrill},
};

const STEP: Duration = Duration::from_millis(100);
const JOBS_A_STEP: u64 = 10;
const SAMPLES: u32 = 30;

/// At least `restarts` SIGTERMs, spread over the adapters. Prints a line for each.
pub async fn restarts(program: &Program, restarts: usize) -> anyhow::Result<()> {
    let each = restarts.div_ceil(Source::all().count() + Client::OF_EACH_PROTOCOL.len());
    let consumers = join_all(Source::all().map(async |source| {
        let drill = Drill { load: Load::Steady, ..Drill::new(program.clone(), each) };
        (
            format!("{source:?}"),
            async { drill.run(&source.rig(None, false).await?, |_| ()).await }.await,
        )
    }));
    let servers = join_all(Client::OF_EACH_PROTOCOL.map(async |client| {
        let drill = ServerDrill { callers: 4, ..ServerDrill::new(program.clone(), client, each) };
        (format!("{client:?}"), drill.run(|_| ()).await)
    }));
    let (consumers, servers) = tokio::join!(consumers, servers);
    let mut verdict = Ok(());
    for (name, figures) in consumers.into_iter().chain(servers) {
        if let Ok(Figures { published, lost, repeated, cut, exits, .. }) = &figures {
            let restarts = exits.len();
            println!(
                "{name:18}{restarts} restarts, {published} jobs: {lost} lost, {repeated} repeated, {cut} cut"
            );
        }
        verdict =
            verdict.and(figures.and_then(|f| f.ensure_perfect()).map_err(|e| e.context(name)));
    }
    verdict
}

/// 100 jobs a second for one worker of each adapter. Fails if any of them grows.
pub async fn load(program: &Program, length: Duration) -> anyhow::Result<()> {
    let consumers = try_join_all(Source::all().map(async |source| {
        let (rig, ledger) = (source.rig(None, false).await?, Ledger::new()?);
        let worker = Process::start(&mut ledger.worker(program, &rig.arguments(), 16)).await?;
        let publish = async |ids: Vec<u64>| {
            rig.publish(&Vec::from_iter(ids.iter().map(|id| format!("{id} 5")))).await
        };
        watch(format!("{source:?}"), worker, &ledger, length, publish).await
    }));
    let servers = try_join_all(Client::OF_EACH_PROTOCOL.map(async |client| {
        let ledger = Ledger::new()?;
        let worker = Instance::start(program, client.protocol(), &ledger, Duration::ZERO).await?;
        let call = async |ids: Vec<u64>| {
            // New connections each time, so that whatever one leaves behind adds up.
            let caller = Caller::connect(client, worker.port.address).await?;
            try_join_all(ids.into_iter().map(|id| caller.call(id, 5))).await.map(drop)
        };
        watch(format!("{client:?}"), worker.process, &ledger, length, call).await
    }));
    let (consumers, servers) = tokio::try_join!(consumers, servers)?;
    ensure!(consumers.into_iter().chain(servers).all(|flat| flat), "a worker has grown");
    Ok(())
}

/// Prints the medians of the run's second and last fifth, and says whether they are alike.
async fn watch(
    name: String,
    mut worker: Process,
    ledger: &Ledger,
    length: Duration,
    submit: impl AsyncFn(Vec<u64>) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    let (mut samples, mut jobs, mut steps) = (Vec::new(), 0, interval(STEP));
    steps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..SAMPLES {
        let ends = Instant::now() + length / SAMPLES;
        while steps.tick().await < ends {
            submit((jobs..jobs + JOBS_A_STEP).collect()).await?;
            jobs += JOBS_A_STEP;
        }
        sleep(STEP / 2).await;
        samples.push(worker.gauges().await?);
    }
    await_the_rest(ledger, jobs).await?;
    let (exit, done) = (worker.terminate().await?, ledger.done()?);
    ensure!(exit.code == Some(0) && done == jobs, "{name} did {done} of {jobs}: {}", exit.log);

    let (fifth, mut flat, mut line) = (samples.len() / 5, true, format!("{name:18}{jobs} jobs"));
    for (gauge, (unit, _)) in samples[0].into_iter().enumerate() {
        let [early, late] = [1, 4].map(|part| {
            let mut values =
                Vec::from_iter(samples[part * fifth..][..fifth].iter().map(|s| s[gauge].1));
            *values.select_nth_unstable(fifth / 2).1
        });
        flat &= late <= early + early / 10 + 2;
        line += &format!(", {early} to {late} {unit}");
    }
    println!("{line}");
    Ok(flat)
}
