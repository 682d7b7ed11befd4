//! The process that the drill restarts: one job handler behind every adapter, on default settings.

mod bullmq;
mod journal;
pub mod kafka;
pub mod mqtt;
mod nats;
mod postgres;
mod rabbitmq;
mod redis;
pub mod servers;

use std::path::PathBuf;

use anyhow::Context;
use clap::{Parser, ValueEnum};
pub use journal::{Journal, unix_micros};
use lameduck::{Lameduck, Report};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Does jobs of the form `ID MILLIS [fail|panic|block]`, and writes each to a journal.
#[derive(Clone, Debug, Parser)]
#[command(name = "worker")]
pub struct Args {
    /// Where the jobs come from.
    #[arg(ignore_case = true)]
    pub transport: Transport,
    /// The broker's URL, or the address to listen on.
    #[arg(long)]
    pub url: String,
    /// The queue, topic or stream, which exists already.
    #[arg(long)]
    pub source: Option<String>,
    /// The file that `start` and `done` lines are appended to.
    #[arg(long)]
    pub journal: PathBuf,
    /// The consumer group, or the like.
    #[arg(long)]
    pub group: Option<String>,
    /// For a server, one more address to serve `/readyz` and `/livez` on.
    #[arg(long)]
    pub probes: Option<String>,
    /// For `outbox`, an address on which `POST /work` does a job and then enqueues it.
    #[arg(long)]
    pub api: Option<String>,
    /// For `charges`, the URL of the database that has the account.
    #[arg(long)]
    pub database: Option<String>,
    /// For a Redis stream or BullMQ, the lease in milliseconds.
    #[arg(long)]
    pub lease: Option<u64>,
    /// One more setting: librdkafka's for Kafka, `version` or `qos` for MQTT.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub set: Vec<(String, String)>,
    /// How many jobs run at a time.
    #[arg(long, default_value_t = 16)]
    pub concurrency: usize,
}

/// An adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Transport {
    Bullmq,
    /// A RabbitMQ consumer that charges an account through an idempotency key.
    Charges,
    /// A relay whose publisher does the job in each row.
    Outbox,
    Grpc,
    Http,
    Tcp,
    Kafka,
    Mqtt,
    Rabbitmq,
    Nats,
    Jetstream,
    RedisStream,
    RedisPubsub,
}

fn key_and_value(setting: &str) -> Result<(String, String), &'static str> {
    let (key, value) = setting.split_once('=').ok_or("it has no `=`")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

impl Args {
    fn setting(&self, wanted: &str) -> Option<&str> {
        self.set.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    /// `--source`, for a transport that needs it.
    pub fn source(&self) -> anyhow::Result<&str> {
        self.source.as_deref().context("this transport needs --source")
    }

    /// `--group`, for a transport that needs it.
    pub fn group(&self) -> anyhow::Result<&str> {
        self.group.as_deref().context("this transport needs --group")
    }
}

/// Runs the worker that the command line describes.
#[tokio::main]
pub async fn main() -> anyhow::Result<Report> {
    let duck = Lameduck::from_env()?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let args = Args::parse();
    let journal = Journal::open(&args.journal)?;
    match args.transport {
        Transport::Bullmq => bullmq::add(&duck, &args, journal)?,
        Transport::Charges => postgres::add_charges(&duck, &args, journal).await?,
        Transport::Outbox => postgres::add_relay(&duck, &args, journal).await?,
        Transport::Grpc | Transport::Http | Transport::Tcp => {
            servers::add(&duck, &args, journal).await?;
        }
        Transport::Kafka => kafka::add(&duck, &args, journal)?,
        Transport::Mqtt => mqtt::add(&duck, &args, journal)?,
        Transport::Rabbitmq => rabbitmq::add(&duck, &args, journal)?,
        Transport::Nats => nats::add_subject(&duck, &args, journal)?,
        Transport::Jetstream => nats::add_jetstream(&duck, &args, journal)?,
        Transport::RedisStream => redis::add_stream(&duck, &args, journal)?,
        Transport::RedisPubsub => redis::add_channel(&duck, &args, journal)?,
    }

    tokio::spawn(count_tasks(signal(SignalKind::user_defined1())?));
    let tracker = duck.tracker();
    tokio::spawn(async move { tracker.started().await.map(|()| println!("ready")) });
    Ok(duck.run().await)
}

/// Prints the number of tasks at each SIGUSR1, which shows a leak in a long run.
async fn count_tasks(mut requests: Signal) {
    while requests.recv().await.is_some() {
        println!("{}", tokio::runtime::Handle::current().metrics().num_alive_tasks());
    }
}
