//! Admitting and releasing one piece of work.

use std::{hint::black_box, thread};

use lameduck::Lameduck;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::race::{Bench, Sample, Stopwatch, runner};

const EACH_THREAD: u64 = 2_000_000;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    let tracker = Lameduck::embedded().build()?.tracker();
    let label = tracker.label("request");
    let (token, tasks) = (CancellationToken::new(), TaskTracker::new());
    let by_label = || label.admit().ok();
    let by_name = || tracker.admit(black_box("request")).ok();
    let peer = || (!token.is_cancelled()).then(|| tasks.token());
    let shutdown = tokio_graceful::Shutdown::no_signal();
    let (graceful, (_signal, watch)) = (shutdown.guard(), drain::channel());

    for threads in [1, 2] {
        let peer = || runner("is_cancelled + TaskTracker::token", move || repeat(threads, peer));
        // These two cannot refuse work, so they only count it.
        let runners = [
            runner("Label::admit", || repeat(threads, by_label)),
            peer(),
            runner("tokio-graceful, a guard's clone", || {
                repeat(threads, || Some(graceful.clone()))
            }),
            runner("drain, a watch's clone", || repeat(threads, || Some(watch.clone()))),
        ];
        bench.race(&format!("guard-{threads}"), &runners).await?;
        let ours = runner("Tracker::admit", || repeat(threads, by_name));
        bench.race(&format!("by-name-guard-{threads}"), &[ours, peer()]).await?;
    }
    Ok(())
}

async fn repeat<G>(threads: u64, admit: impl Fn() -> Option<G> + Sync) -> anyhow::Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..EACH_THREAD).for_each(|_| assert!(black_box(admit()).is_some())));
        }
    });
    stopwatch.stop(threads * EACH_THREAD)
}
