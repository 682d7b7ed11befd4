use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures_util::FutureExt;
use lameduck_consumer::Watermark;
use rdkafka::{
    ClientConfig, ClientContext,
    error::KafkaError,
    message::{DeliveryResult, ToBytes},
    producer::{BaseRecord, FutureRecord, Producer, ProducerContext, ThreadedProducer},
    types::RDKafkaErrorCode,
};
use tokio::sync::watch;

use crate::{
    callbacks::{Callbacks, UserContext},
    config::describe,
    threads::DropsElsewhere,
    topics::Flush,
};

/// A producer for handlers that do not wait for each record's delivery. Give it to
/// [`Topics::output`](crate::Topics::output), and no input is committed before its output has
/// been delivered.
///
/// ```
/// use lameduck_kafka::{Consumer, Output, Topics, rdkafka::{ClientConfig, producer::FutureRecord}};
///
/// fn add(duck: &lameduck::Lameduck, config: &ClientConfig) -> anyhow::Result<()> {
///     let output = Output::new(config)?;
///     let words = Topics::connect("localhost:9092", "shouting", ["words"]).output(&output);
///     duck.add("words", Consumer::new(words).state(output).handle(async |word, cx| {
///         let loud = word.body().to_ascii_uppercase();
///         cx.state().send(FutureRecord::<(), _>::to("shouts").payload(&loud)).await
///     }));
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Output(Arc<DropsElsewhere<ThreadedProducer<Callbacks<Ledger>>>>);

/// Why an [`Output`] could not be built, or could not take a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// librdkafka refused the settings.
    #[error("{0}")]
    Config(String),
    /// librdkafka refused the record.
    #[error(transparent)]
    Record(#[from] KafkaError),
}

type Ledger = watch::Sender<Sent>;

#[derive(Default)]
struct Sent {
    /// Records, numbered as they are sent, until their fate is known.
    records: Watermark,
    failures: u64,
    last_failure: Option<KafkaError>,
}

impl ProducerContext for Callbacks<Ledger> {
    type DeliveryOpaque = Box<u64>;

    fn delivery(&self, result: &DeliveryResult<'_>, number: Box<u64>) {
        self.role.send_modify(|sent| {
            sent.records.finish(*number);
            if let Err((error, _)) = result {
                sent.failures += 1;
                sent.last_failure = Some(error.clone());
            }
        });
    }
}

impl Output {
    /// A producer with these settings. `enable.idempotence` is on unless they say otherwise, so
    /// that its retries neither repeat nor reorder records.
    pub fn new(config: &ClientConfig) -> Result<Self, OutputError> {
        Self::build(config, UserContext::default())
    }

    /// Like [`new`](Self::new), with your callbacks for logs, statistics and OAuth tokens.
    pub fn with_context(
        config: &ClientConfig,
        context: impl ClientContext + 'static,
    ) -> Result<Self, OutputError> {
        Self::build(config, UserContext::new(context))
    }

    pub(crate) fn build(config: &ClientConfig, user: UserContext) -> Result<Self, OutputError> {
        let mut config = config.clone();
        if config.get("enable.idempotence").is_none() {
            config.set("enable.idempotence", "true");
        }
        let producer = config.create_with_context(Callbacks::new(Ledger::default(), user));
        let producer = producer.map_err(|error| OutputError::Config(describe(error)))?;
        Ok(Self(Arc::new(DropsElsewhere::new(producer, |_| ()))))
    }

    /// Queues a record. It waits only while the producer's queue is full.
    pub async fn send<K, P>(&self, record: FutureRecord<'_, K, P>) -> Result<(), OutputError>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        let FutureRecord { topic, partition, payload, key, timestamp, mut headers } = record;
        loop {
            let mut number = 0;
            self.ledger().send_if_modified(|sent| {
                number = sent.records.end();
                sent.records.begin(number);
                false
            });
            let delivery_opaque = Box::new(number);
            let record =
                BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque };
            let Err((error, record)) = self.0.send(record) else { return Ok(()) };
            self.ledger().send_modify(|sent| sent.records.finish(number));
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            headers = record.headers;
            self.outstanding_done().await;
            tokio::task::yield_now().await;
        }
    }

    fn ledger(&self) -> &Ledger {
        &self.0.context().role
    }

    /// Waits for the fate of every record sent so far.
    async fn outstanding_done(&self) {
        let mut sent = self.ledger().subscribe();
        let end = sent.borrow().records.end();
        drop(sent.wait_for(|sent| sent.records.level() >= end).await);
    }

    /// A flush step for one consumer. It fails once for the failures that it has not seen.
    pub(crate) fn flush_step(&self) -> Flush {
        let (output, seen) = (self.clone(), Arc::new(AtomicU64::new(0)));
        Arc::new(move || {
            let (output, seen) = (output.clone(), Arc::clone(&seen));
            let flush = async move {
                output.outstanding_done().await;
                let sent = output.ledger().borrow();
                let unseen = sent.failures - seen.swap(sent.failures, Ordering::Relaxed);
                match sent.last_failure.as_ref().filter(|_| unseen > 0) {
                    Some(error) => {
                        Err(format!("{unseen} records were not delivered: {error}").into())
                    }
                    None => Ok(()),
                }
            };
            flush.boxed()
        })
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}
