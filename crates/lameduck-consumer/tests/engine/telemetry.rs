use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use super::*;

#[derive(Default)]
struct Readings(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Readings {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        self.0.lock().unwrap().entry(format!("{}{labels:?}", key.name())).or_default().clone()
    }

    fn get(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[name].load(Ordering::Relaxed)
    }
}

impl Recorder for Readings {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_message_shows_in_logs_and_metrics() {
    // Global, since `tracing` caches for all threads whether anyone listens.
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(log.reopen().unwrap())).init();
    let readings = Readings::default();
    let _recording = metrics::set_default_local_recorder(&readings);

    let consumer = Consumer::new(Broker::with(3, Handback::Free));
    let consumer = consumer.span(|job| tracing::info_span!("order", number = job.id));
    let consumer = consumer.handle(async |job, _| {
        tracing::info!("charging");
        if job.id == 1 { Err("card declined") } else { Ok(()) }
    });
    let failing = async {
        nap(20).await.unwrap();
        f64::from_bits(readings.get(r#"lameduck_messages_failing["jobs"]"#))
    };
    assert_eq!(tokio::join!(run(40, consumer), failing).1, 1.0);
    assert_eq!(readings.get(r#"lameduck_messages_total["jobs", "acked"]"#), 2);
    assert_eq!(readings.get(r#"lameduck_messages_total["jobs", "given_back"]"#), 1);
    assert_eq!(readings.get(r#"lameduck_handler_failures_total["jobs"]"#), 1);

    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(text.contains("order{number=2}"), "{text}");
    let failure = r#"id="job 1" attempt=1 error=card declined"#;
    let is_in_its_span = |line: &str| line.contains(failure) && line.contains("order{number=1}");
    assert!(text.lines().any(is_in_its_span), "{text}");
}
