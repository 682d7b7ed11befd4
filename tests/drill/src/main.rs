//! Runs drills: `tests/with-brokers cargo run --release -p drill -- rabbitmq-quorum`.

use std::{ops::Range, process::ExitCode, time::Duration};

use clap::{Args, Parser, Subcommand};
use drill::{
    AnyRig, Chaos, Drill, Load, Program, Source, Stop, Subject, Subjected,
    servers::{self, Client},
};
use futures_util::future::join_all;

/// Replaces workers under load, and counts what was lost, repeated or cut.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct CommandLine {
    /// Each gets a drill of its own. They run side by side.
    #[arg(required = true)]
    sources: Vec<Source>,
    #[command(flatten)]
    restarts: Restarts,
    /// Also measures the handover, this many times.
    #[arg(long, default_value_t = 0)]
    handovers: usize,
    /// Also measures an idle worker: its CPU, a lone job's latency and its exit.
    #[arg(long)]
    idle: bool,
    #[command(subcommand)]
    other: Option<Other>,
}

#[derive(Args)]
struct Restarts {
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
}

#[derive(Subcommand)]
enum Other {
    /// Replaces gRPC, HTTP or TCP servers, and counts the calls that failed or ran twice.
    Servers(servers::CommandLine),
    /// Replaces outbox relays that work off a full table, and checks each key's order.
    Relay {
        #[arg(long, default_value_t = 100_000)]
        rows: u64,
        #[command(flatten)]
        restarts: Restarts,
    },
    /// Replaces consumers that charge an account through idempotency keys.
    Charges(Restarts),
    /// Adds kills, broker restarts, broken connections and failing handlers.
    Chaos {
        /// Without any source or client, all of them.
        sources: Vec<Source>,
        #[arg(long)]
        client: Vec<Client>,
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// How many seeds to run, from that one on.
        #[arg(long, default_value_t = 1)]
        seeds: u64,
    },
    /// Restarts every adapter many times, and then watches each under a long load.
    Soak {
        #[arg(long, default_value_t = 1_000)]
        restarts: usize,
        #[arg(long, default_value_t = 30)]
        minutes: u64,
    },
}

fn main() -> ExitCode {
    drill::main(async || {
        let (line, program) = (CommandLine::parse(), Program::current(Subject::Lameduck)?);
        match line.other {
            None => {
                let verdicts = join_all(line.sources.iter().map(|&source| line.run(source))).await;
                verdicts.into_iter().collect()
            }
            Some(Other::Servers(line)) => line.run().await,
            Some(Other::Relay { rows, restarts }) => {
                drill::postgres::relay(&restarts.drill()?, rows).await?.show()
            }
            Some(Other::Charges(restarts)) => {
                drill::postgres::charge(&restarts.drill()?).await?.show()
            }
            Some(Other::Chaos { sources, client, seed, seeds }) => {
                let consumers = sources.into_iter().map(Subjected::Consumer);
                let chosen = consumers.chain(client.into_iter().map(Subjected::Server)).collect();
                chaos(program, chosen, seed..seed + seeds).await
            }
            Some(Other::Soak { restarts, minutes }) => {
                if restarts > 0 {
                    drill::soak::restarts(&program, restarts).await?;
                }
                if minutes > 0 {
                    drill::soak::load(&program, Duration::from_secs(60 * minutes)).await?;
                }
                Ok(())
            }
        }
    })
}

async fn chaos(program: Program, chosen: Vec<Subjected>, seeds: Range<u64>) -> anyhow::Result<()> {
    let chosen = if chosen.is_empty() { Subjected::all().collect() } else { chosen };
    for seed in seeds {
        Chaos { program: program.clone(), seed }.run_all(&chosen).await?;
    }
    Ok(())
}

impl Restarts {
    fn drill(&self) -> anyhow::Result<Drill> {
        let &Self { restarts, stop, load, concurrency, subject, seed, .. } = self;
        Ok(Drill {
            stop,
            load,
            concurrency,
            seed,
            ..Drill::new(Program::current(subject)?, restarts)
        })
    }
}

impl CommandLine {
    async fn run(&self, source: Source) -> anyhow::Result<()> {
        let (drill, delay) = (self.restarts.drill()?, self.restarts.delay);
        let (program, is_term) = (&drill.program, drill.stop == Stop::Term);
        let rig = source.rig((delay > 0).then(|| Duration::from_millis(delay)), !is_term).await?;
        let (mut rows, mut verdict) = (Vec::new(), Ok(()));
        let mut table = format!("{:14}{:>24}\n", "", format!("{source:?}"));
        if drill.restarts > 0 {
            let figures = drill.run(&rig, |_| ()).await?;
            table = drill::table([(&*format!("{source:?}"), &figures)]);
            verdict = if is_term { figures.ensure_perfect() } else { figures.ensure_none_lost() };
        }
        match &rig {
            AnyRig::Nats(subject) if is_term => {
                let unanswered = subject.unanswered().await?;
                rows.push(("unanswered", unanswered.to_string()));
                verdict = verdict.and(if unanswered == 0 {
                    Ok(())
                } else {
                    Err(anyhow::anyhow!("requests were not answered"))
                });
            }
            AnyRig::Bullmq(queue) if is_term => {
                verdict = verdict.and(queue.ensure_unharmed().await)
            }
            _ => {}
        }
        if self.handovers > 0 {
            rows.push((
                "handover",
                drill::handover(&rig, program, self.handovers).await?.to_string(),
            ));
        }
        if self.idle {
            let (cpu, latency) = drill::at_rest(&rig, program).await?;
            rows.push(("idle CPU", format!("{:.2}% of a core", 100.0 * cpu)));
            rows.push(("lone job", latency.to_string()));
            rows.push(("idle exit", drill::idle_exit(&rig, program, 9).await?.to_string()));
        }
        table.extend(rows.iter().map(|(name, value)| format!("{name:14}{value:>24}\n")));
        print!("{table}");
        verdict
    }
}
