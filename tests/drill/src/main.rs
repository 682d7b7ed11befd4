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
    /// For `outbox`, how many rows wait in the table.
    #[arg(long, default_value_t = 100_000)]
    rows: u64,
    /// Also measures the handover, this many times.
    #[arg(long, default_value_t = 0)]
    handovers: usize,
    /// Also measures the exit of an idle worker, this many times.
    #[arg(long, default_value_t = 0)]
    idle_exits: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    Bullmq,
    Charges,
    Outbox,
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
            Source::Bullmq => {
                let queue = drill::rigs::bullmq::Queue::delayed(delay).await?;
                args.run_on(&queue).await?;
                if args.stop == Stop::Kill { Ok(()) } else { queue.ensure_unharmed().await }
            }
            Source::Charges => drill::postgres::charge(&args.drill()?).await?.show(),
            Source::Outbox => drill::postgres::relay(&args.drill()?, args.rows).await?.show(),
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
    fn drill(&self) -> anyhow::Result<Drill> {
        let &Self { restarts, stop, load, concurrency, subject, seed, .. } = self;
        let drill = Drill::new(Program::current(subject)?, restarts);
        Ok(Drill { stop, load, concurrency, seed, ..drill })
    }

    async fn run(&self, rig: impl Rig) -> anyhow::Result<()> {
        self.run_on(&rig).await
    }

    async fn run_on(&self, rig: &impl Rig) -> anyhow::Result<()> {
        let (drill, &Self { stop, subject, .. }) = (self.drill()?, self);
        let figures = drill.run(rig, |_| ()).await?;
        print!("{}", drill::table([(&*format!("{subject:?}"), &figures)]));
        if self.handovers > 0 {
            let handover = drill::handover(rig, &drill.program, self.handovers).await?;
            println!("{:14}{:>24}", "handover", handover.to_string());
        }
        if self.idle_exits > 0 {
            let idle = drill::idle_exit(rig, &drill.program, self.idle_exits).await?;
            println!("{:14}{:>24}", "idle exit", idle.to_string());
        }
        anyhow::ensure!(figures.lost == 0, "jobs were lost");
        if stop == Stop::Term { figures.ensure_perfect() } else { Ok(()) }
    }
}
