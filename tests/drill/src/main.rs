//! Runs one drill: `tests/with-brokers cargo run --release -p drill -- rabbitmq-quorum`.

use std::{process::ExitCode, time::Duration};

use clap::{Parser, ValueEnum};
use drill::{Drill, Load, Program, Rig, Stop, Subject, rigs::rabbitmq};

/// Replaces workers under load, and counts what was lost, repeated or cut.
#[derive(Parser)]
#[command(after_help = "For gRPC, HTTP and TCP, see `drill servers --help`.")]
struct Args {
    source: Source,
    #[arg(long, default_value_t = 50)]
    restarts: usize,
    #[arg(long, default_value = "term")]
    stop: Stop,
    #[arg(long, default_value = "backlog")]
    load: Load,
    /// Milliseconds of round trip between the workers and the broker.
    #[arg(long, default_value_t = 0)]
    delay: u64,
    #[arg(long, default_value_t = 16)]
    concurrency: usize,
    #[arg(long, default_value = "lameduck")]
    subject: Subject,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also measures the handover, this many times.
    #[arg(long, default_value_t = 0)]
    handovers: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    RabbitmqClassic,
    RabbitmqQuorum,
}

fn main() -> ExitCode {
    drill::main(async || {
        if std::env::args().nth(1).is_some_and(|first| first == "servers") {
            return drill::servers::command_line(std::env::args().skip(1)).await;
        }
        let args = Args::parse();
        let delay = Duration::from_millis(args.delay);
        match args.source {
            Source::RabbitmqClassic => args.run(queue(rabbitmq::Kind::Classic, delay).await?).await,
            Source::RabbitmqQuorum => args.run(queue(rabbitmq::Kind::Quorum, delay).await?).await,
        }
    })
}

async fn queue(kind: rabbitmq::Kind, delay: Duration) -> anyhow::Result<rabbitmq::Queue> {
    let queue = rabbitmq::Queue::new(kind).await?;
    if delay.is_zero() { Ok(queue) } else { queue.behind_proxy(delay).await }
}

impl Args {
    async fn run(&self, rig: impl Rig) -> anyhow::Result<()> {
        let &Self { restarts, stop, load, concurrency, subject, seed, .. } = self;
        let drill = Drill::new(Program::current(subject)?, restarts);
        let drill = Drill { stop, load, concurrency, seed, ..drill };
        let figures = drill.run(&rig, |_| ()).await?;
        print!("{}", drill::table([(&*format!("{subject:?}"), &figures)]));
        if self.handovers > 0 {
            let handover = drill::handover(&rig, &drill.program, self.handovers).await?;
            println!("{:14}{:>24}", "handover", handover.to_string());
        }
        anyhow::ensure!(figures.lost == 0, "jobs were lost");
        if stop == Stop::Term { figures.ensure_perfect() } else { Ok(()) }
    }
}
