//! Programs that misbehave, for tests of the signal thread and the watchdog.

use std::{
    future::pending,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use lameduck::{Lameduck, Report};

fn block() {
    thread::sleep(Duration::from_secs(600));
}

/// Standard error, too slow to keep up with a burst.
struct SlowLog;

impl Write for SlowLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let began = Instant::now();
        while began.elapsed() < Duration::from_micros(50) {}
        io::stderr().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::main(worker_threads = 2)]
pub(crate) async fn main() -> anyhow::Result<Report> {
    let duck = Lameduck::from_env()?;
    let tracker = duck.tracker();
    duck.on_close("last", async { println!("closed") });
    match &*std::env::args().nth(1).context("which scenario?")? {
        "blocked-runtime" => {
            let (blocked, all_blocked) = std::sync::mpsc::channel();
            for blocked in [blocked.clone(), blocked] {
                tracker.spawn("crunch", async move { blocked.send(()).map(|()| block()) })?;
                all_blocked.recv()?;
            }
        }
        "hung-hook" => duck.on_close("hung", pending::<()>()),
        "blocking-hook" => duck.on_close("blocking", async { block() }),
        "spawn-blocking" => drop(tokio::task::spawn_blocking(block)),
        "endless-work" => drop(tracker.spawn("export", pending::<()>())?),
        "full-stderr" => {
            thread::spawn(|| eprintln!("{}", "x".repeat(1 << 20)));
            tracker.spawn("export", pending::<()>())?;
        }
        "stalled-set-up" => {
            println!("ready");
            pending::<()>().await;
        }
        "blocked-set-up" => {
            println!("ready");
            block();
        }
        "whole-service" => crate::servers::whole_service::add(&duck).await?,
        "buffered-logs" => {
            let (writer, flush_on_drop) = tracing_appender::non_blocking(SlowLog);
            tracing_subscriber::fmt().with_writer(writer).with_ansi(false).init();
            duck.on_report(async |_| drop(flush_on_drop));
            let (stopping, is_endless) = (tracker.stopping(), std::env::args().len() > 2);
            tracker.spawn("export", async move {
                stopping.cancelled().await;
                (0..1_000).for_each(|page| tracing::info!(page, "exported"));
                if is_endless {
                    pending::<()>().await;
                }
            })?;
        }
        "two-owners" => drop(Lameduck::from_env()?),
        other => bail!("there is no scenario {other:?}"),
    }
    let stopping = tracker.stopping();
    tokio::spawn(async move {
        stopping.cancelled().await;
        println!("stopping")
    });
    // From another thread, since the runtime may be blocked.
    thread::spawn(move || {
        while !tracker.is_ready() {
            thread::yield_now();
        }
        println!("ready");
    });
    Ok(duck.run().await)
}
