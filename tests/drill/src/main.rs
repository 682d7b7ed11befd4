//! Runs one drill: `tests/with-brokers cargo run --release -p drill -- rabbitmq-quorum`.

use std::{process::ExitCode, time::Duration};

use clap::{Parser, ValueEnum};
use drill::{
    Drill, Load, Program, Rig, Stop, Subject,
    rigs::{kafka, mqtt, nats, rabbitmq, redis},
};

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
    /// Also measures how long an idle worker takes to exit, this many times.
    #[arg(long, default_value_t = 0)]
    idle_exits: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    Bullmq,
    Charges,
    Outbox,
    KafkaEager,
    KafkaCooperative,
    KafkaConsumer,
    MqttShared,
    MqttPersistent,
    RabbitmqClassic,
    RabbitmqQuorum,
    Nats,
    Jetstream,
    /// With `max_deliver=1`.
    JetstreamOnce,
    RedisStream,
    Redis7Stream,
    RedisPubsub,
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
            Source::KafkaEager => args.run_kafka(kafka::Protocol::Eager).await,
            Source::KafkaCooperative => args.run_kafka(kafka::Protocol::Cooperative).await,
            Source::KafkaConsumer => args.run_kafka(kafka::Protocol::Consumer).await,
            Source::MqttShared => args.run_mqtt(mqtt::Kind::Shared).await,
            Source::MqttPersistent => args.run_mqtt(mqtt::Kind::Persistent).await,
            Source::RabbitmqClassic => args.run(queue(rabbitmq::Kind::Classic, delay).await?).await,
            Source::RabbitmqQuorum => args.run(queue(rabbitmq::Kind::Quorum, delay).await?).await,
            Source::Nats => args.run_requests().await,
            Source::Jetstream => args.run(args.jetstream(-1).await?).await,
            Source::JetstreamOnce => args.run(args.jetstream(1).await?).await,
            Source::RedisStream => args.run(args.redis_stream(redis::SERVERS[0]).await?).await,
            Source::Redis7Stream => args.run(args.redis_stream(redis::SERVERS[1]).await?).await,
            Source::RedisPubsub => {
                args.run(redis::Channel::new(redis::SERVERS[0], args.round_trip()).await?).await
            }
        }
    })
}

async fn queue(kind: rabbitmq::Kind, delay: Duration) -> anyhow::Result<rabbitmq::Queue> {
    let queue = rabbitmq::Queue::new(kind).await?;
    if delay.is_zero() { Ok(queue) } else { queue.behind_proxy(delay).await }
}

impl Args {
    fn round_trip(&self) -> Option<Duration> {
        (self.delay > 0).then(|| Duration::from_millis(self.delay))
    }

    /// Only what a killed worker held may wait for its lease. Anything else that does is lost.
    fn lease(&self) -> Duration {
        Duration::from_secs(if self.stop == Stop::Kill { 2 } else { 3_600 })
    }

    async fn jetstream(&self, max_deliver: i64) -> anyhow::Result<nats::Stream> {
        let mut config = nats::Stream::patient();
        (config.max_deliver, config.ack_wait) = (max_deliver, self.lease());
        nats::Stream::new(config, self.round_trip()).await
    }

    async fn redis_stream(&self, server: &str) -> anyhow::Result<redis::Stream> {
        let stream = redis::Stream::new(server, self.round_trip()).await?;
        Ok(redis::Stream { lease: self.lease(), ..stream })
    }

    async fn run_kafka(&self, protocol: kafka::Protocol) -> anyhow::Result<()> {
        let mut rig = kafka::Topic::new(12, protocol).await?;
        if self.stop == Stop::Kill {
            rig = rig.for_kills();
        }
        if let Some(round_trip) = self.round_trip() {
            rig = rig.behind_proxy(round_trip).await?;
        }
        self.run(rig).await
    }

    async fn run_mqtt(&self, kind: mqtt::Kind) -> anyhow::Result<()> {
        self.run(mqtt::Topic::new(kind, self.round_trip()).await?).await
    }

    async fn run_requests(&self) -> anyhow::Result<()> {
        let rig = nats::Subject::new(self.round_trip()).await?;
        let (verdict, unanswered) = (self.run_on(&rig).await, rig.unanswered().await?);
        println!("{:14}{unanswered:>24}", "unanswered");
        verdict?;
        anyhow::ensure!(unanswered == 0, "requests were not answered");
        Ok(())
    }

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
