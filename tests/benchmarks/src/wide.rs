//! Each broker that keeps a backlog, beside its client's plain loop, with one thing changed at a
//! time. These rows run only when asked for: `tests/bench wide`.

use std::time::Duration;

use drill::rigs::rabbitmq::Kind;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{
    broker::{Broker, lameduck, plain},
    case::{Case, Interface},
    kafka::Kafka,
    nats::Nats,
    race::Bench,
    redis::Redis,
};

fn cases(base: Case) -> Vec<(&'static str, Case)> {
    let few = (base.count / 4).min(50_000);
    vec![
        ("concurrency-64", base),
        ("concurrency-1", Case { concurrency: 1, ..base }),
        ("concurrency-1024", Case { concurrency: 1_024, prefetch: 1_024, ..base }),
        ("default-settings", Case { concurrency: 16, prefetch: 24, ..base }),
        ("stream", Case { interface: Interface::Stream, ..base }),
        ("batches", Case { interface: Interface::Batches, ..base }),
        ("one-hot-key", Case { keys: Some(1), ..base }),
        ("million-keys", Case { keys: Some(1_000_000), ..base }),
        ("one-slow-message", Case { has_slow: true, ..base }),
        ("one-thread", Case { one_thread: true, ..base }),
        ("10-kb", Case { size: 10_000, count: few, ..base }),
        ("1-mb", Case { size: 990_000, count: 100, concurrency: 16, prefetch: 24, ..base }),
        ("10-ms-delay", Case { round_trip: Some(Duration::from_millis(10)), count: few, ..base }),
    ]
}

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.names("wide") {
        return Ok(());
    }
    on_each_broker(bench, cases).await?;
    // Last, since neither can be taken out again.
    tracing_subscriber::fmt().with_writer(std::io::sink).init();
    PrometheusBuilder::new().install_recorder()?;
    on_each_broker(bench, |base| vec![("telemetry", Case { telemetry: true, ..base })]).await?;
    bench.worst_of("wide");
    Ok(())
}

type Cases = fn(Case) -> Vec<(&'static str, Case)>;

async fn on_each_broker(bench: &mut Bench, cases: Cases) -> anyhow::Result<()> {
    on(bench, &Kind::Classic, 10_000, cases).await?;
    on(bench, &Nats, 10_000, cases).await?;
    on(bench, &Redis, 16_000, cases).await?;
    on(bench, &Kafka::new(12), 1_000_000, cases).await
}

async fn on<B: Broker>(
    bench: &mut Bench,
    broker: &B,
    count: u64,
    cases: Cases,
) -> anyhow::Result<()> {
    for (name, case) in cases(Case { concurrency: 64, ..Case::of(count) }) {
        let runners = [lameduck(broker, case), plain("the plain loop", broker, case)];
        bench.race(&format!("wide-{}-{name}", B::TRANSPORT), &runners).await?;
    }
    Ok(())
}
