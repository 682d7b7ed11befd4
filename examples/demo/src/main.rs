//! Restarts workers under load, first with plain loops and then with lameduck.

mod picture;
mod timeline;

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap::Parser;
use drill::{
    Drill, Exit, Figures, Program, Rig, Subject,
    rigs::{kafka, rabbitmq},
    servers::{Client, ServerDrill},
};
use timeline::Timeline;

const RESTARTS: usize = 8;
const CONCURRENCY: usize = 8;

/// Replaces worker processes under load, and counts from outside what that cost.
///
/// It needs no broker. With AMQP_URL set, the consumers use that RabbitMQ.
#[derive(Parser)]
struct CommandLine {
    /// Also draws the timeline of one shutdown into this SVG file.
    #[arg(long)]
    picture: Option<PathBuf>,
}

/// The same drill, with the client's documented shutdown and with lameduck.
struct Comparison {
    title: &'static str,
    plain: Figures,
    lameduck: Figures,
}

fn main() -> ExitCode {
    drill::main(async || {
        let line = CommandLine::parse();
        println!("Each dot is a worker process that got SIGTERM under load, and was replaced.\n");
        let comparisons = [
            consumers().await?,
            servers("gRPC, on tonic", Client::RustGrpcBare, Client::RustGrpc).await?,
            servers("HTTP, on axum", Client::RustHttp, Client::RustHttp).await?,
            servers("TCP", Client::RustTcp, Client::RustTcp).await?,
        ];
        print_table(&comparisons);

        let timeline = Timeline::of_busiest_stop(&comparisons[0].lameduck)?;
        println!("\n{timeline}");
        if let Some(path) = line.picture {
            let written = std::fs::write(&path, picture::Svg(&timeline).to_string());
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        comparisons.iter().try_for_each(|comparison| comparison.lameduck.ensure_perfect())
    })
}

async fn consumers() -> anyhow::Result<Comparison> {
    if std::env::var("AMQP_URL").is_ok_and(|url| !url.trim().is_empty()) {
        println!("The broker is the RabbitMQ at AMQP_URL.");
        let queue = async || rabbitmq::Queue::new(rabbitmq::Kind::Quorum).await;
        return compare("RabbitMQ", async |subject| restart(&queue().await?, subject).await).await;
    }
    println!("The broker is librdkafka's mock of Kafka, in this process. AMQP_URL picks RabbitMQ.");
    let mock = kafka::Mock::new(1)?;
    let topic = || kafka::Topic::on_mock(&mock, 12);
    compare("Kafka (mock)", async |subject| restart(&topic()?, subject).await).await
}

async fn restart(rig: &impl Rig, subject: Subject) -> anyhow::Result<Figures> {
    let drill = Drill::new(Program::current(subject)?, RESTARTS);
    Drill { concurrency: CONCURRENCY, ..drill }.run(rig, print_dot).await
}

async fn servers(title: &'static str, stock: Client, ours: Client) -> anyhow::Result<Comparison> {
    compare(title, async |subject| {
        let client = if subject == Subject::Plain { stock } else { ours };
        let drill = ServerDrill::new(Program::current(subject)?, client, RESTARTS);
        ServerDrill { back_to_back: true, ..drill }.run(print_dot).await
    })
    .await
}

async fn compare(
    title: &'static str,
    drill: impl AsyncFn(Subject) -> anyhow::Result<Figures>,
) -> anyhow::Result<Comparison> {
    show(&format!("{title:16}plain "));
    let plain = drill(Subject::Plain).await?;
    show("  lameduck ");
    let lameduck = drill(Subject::Lameduck).await?;
    show("\n");
    Ok(Comparison { title, plain, lameduck })
}

fn print_dot(_: &Exit) {
    show(".");
}

fn show(progress: &str) {
    print!("{progress}");
    let _ = stdout().flush();
}

fn print_table(comparisons: &[Comparison]) {
    println!("\n{:26}   jobs   lost  repeated    cut  failed calls  exit lag", "");
    for Comparison { title, plain, lameduck } in comparisons {
        for (title, subject, figures) in [(*title, "plain", plain), ("", "lameduck", lameduck)] {
            let Figures { published, lost, repeated, cut, .. } = figures;
            let failed = figures.failed_calls.as_ref();
            let failed = failed.map_or(String::new(), |calls| calls.len().to_string());
            let counts = format!("{published:>7}{lost:>7}{repeated:>10}{cut:>7}{failed:>14}");
            println!("{title:16}{subject:10}{counts}{:>7.1} ms", figures.exit_lag.median);
        }
    }
    println!("\nExit lag is the median time from a worker's last job, or the signal, to its exit.");
    println!("A server waits out its 300 ms of notice, even if its callers have all moved on.");
}
