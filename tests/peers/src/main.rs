//! Works off a backlog with another library and a handler that does nothing.
//!
//! It prints the nanoseconds of wall clock and of CPU from connecting until the last handler ran.
//! The library's last acknowledgements and its shutdown are not timed.

mod on_ruststream;
mod on_shove;

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use clap::{Parser, ValueEnum};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tokio_util::sync::CancellationToken;

#[derive(Parser)]
struct Args {
    library: Library,
    transport: Transport,
    url: String,
    source: String,
    group: String,
    count: u64,
    prefetch: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    Ruststream,
    /// With one worker, which spawns no task.
    RuststreamInline,
    Shove,
    ShoveBatches,
}

#[derive(Clone, Copy, ValueEnum)]
enum Transport {
    Jetstream,
    Kafka,
    Rabbitmq,
    RedisStream,
}

static ARGS: LazyLock<Args> = LazyLock::new(Args::parse);
static HANDLED: AtomicU64 = AtomicU64::new(0);
static ALL_HANDLED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

fn note_handled(messages: usize) {
    if HANDLED.fetch_add(messages as u64, Ordering::Relaxed) + messages as u64 >= ARGS.count {
        ALL_HANDLED.cancel();
    }
}

fn cpu_nanos() -> anyhow::Result<i64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_nanoseconds())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (library, began, cpu_before) = (ARGS.library, Instant::now(), cpu_nanos()?);
    let consume = tokio::spawn(async move {
        match library {
            Library::Ruststream => on_ruststream::consume(ARGS.prefetch.into()).await,
            Library::RuststreamInline => on_ruststream::consume(1).await,
            Library::Shove => on_shove::consume(false).await,
            Library::ShoveBatches => on_shove::consume(true).await,
        }
    });
    tokio::select! {
        biased;
        () = ALL_HANDLED.cancelled() => {}
        ended = consume => anyhow::bail!("it stopped before the last message: {:?}", ended?),
    }
    println!("{} {}", began.elapsed().as_nanos(), cpu_nanos()? - cpu_before);
    std::process::exit(0)
}
