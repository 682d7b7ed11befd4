//! librdkafka's consumer, polled from Tokio without blocking.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use lameduck::lock;
use lameduck_consumer::SourceError;
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult},
    types::{RDKafkaErrorCode as Code, RDKafkaRespErr},
};
use tokio::{sync::Notify, time::timeout};

use crate::{
    callbacks::{Callbacks, UserContext},
    config::{Checked, refused},
    fault::{is_lasting, judge},
    threads::{DropsElsewhere, blocking},
};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Context = Callbacks<Requests>;
pub(crate) type Native = BaseConsumer<Context>;

/// The group's request, which librdkafka waits to have answered. It makes one at a time.
#[derive(Default)]
pub(crate) struct Requests {
    open: Mutex<Option<Request>>,
    arrived: Notify,
    /// Nobody is left to look at requests, so they are answered at once.
    leaving: AtomicBool,
}

#[derive(Clone)]
pub(crate) enum Request {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

impl ConsumerContext for Context {
    // Waiting here would stall the handlers that it waits for.
    fn rebalance(&self, native: &Native, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        self.note_served();
        *lock(&self.role.open) = Some(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Request::Assign(list.clone()),
            _ => Request::Revoke(list.clone()),
        });
        self.role.arrived.notify_one();
        if self.role.leaving.load(Ordering::Relaxed) {
            let _ = answer(native, None);
        }
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.note_served();
    }
}

/// Grants the open request, if there is one. `starts` replaces an assignment's offsets.
pub(crate) fn answer(native: &Native, starts: Option<&TopicPartitionList>) -> KafkaResult<()> {
    let request = lock(&native.context().role.open).take();
    let in_steps = matches!(native.rebalance_protocol(), RebalanceProtocol::Cooperative);
    match &request {
        Some(Request::Assign(list)) if in_steps => {
            native.incremental_assign(starts.unwrap_or(list))
        }
        Some(Request::Assign(list)) => native.assign(starts.unwrap_or(list)),
        Some(Request::Revoke(list)) if in_steps => native.incremental_unassign(list),
        Some(Request::Revoke(_)) => native.unassign(),
        None => Ok(()),
    }
}

fn grant_everything(native: &Native) {
    native.context().role.leaving.store(true, Ordering::Relaxed);
    let _ = answer(native, None);
}

fn poll_until(native: &Native, done: impl Fn() -> bool) {
    while !done() {
        native.poll(Duration::from_millis(1));
    }
}

/// Blocks until the member has given its partitions up. A static one does not when it closes.
pub(crate) fn leave(native: &Native) {
    grant_everything(native);
    native.unsubscribe();
    poll_until(native, || !native.assignment().is_ok_and(|held| held.count() > 0));
    // Answered only once the partitions have stopped, which is when the member leaves.
    let _ = native.committed(REQUEST_TIMEOUT);
}

/// Blocks until the consumer has closed. Its own destructor would poll in steps of 100 ms.
pub(crate) fn close(native: &Native) {
    grant_everything(native);
    if native.close_queue().is_ok() {
        poll_until(native, || native.closed());
    }
}

pub(crate) struct Client {
    pub(crate) native: DropsElsewhere<Native>,
    events: Arc<Notify>,
    idle_poll: Duration,
}

impl Client {
    pub(crate) fn new(checked: &Checked, user: UserContext) -> Result<Self, SourceError> {
        let context = Callbacks::new(Requests::default(), user);
        let mut native: Native = checked.config.create_with_context(context).map_err(refused)?;
        let events = Arc::<Notify>::default();
        let wake = Arc::clone(&events);
        native.set_nonempty_callback(move || wake.notify_one());
        Ok(Self {
            native: DropsElsewhere::new(native, close),
            events,
            idle_poll: checked.idle_poll,
        })
    }

    /// Runs a blocking call on a thread of its own.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Native) -> T + Send + 'static,
    ) -> Result<T, SourceError> {
        let native = Arc::clone(&self.native);
        Ok(blocking(move || call(&native)).await?)
    }

    pub(crate) async fn next_request(&self) -> Request {
        let requests = &self.native.context().role;
        loop {
            if let Some(request) = lock(&requests.open).clone() {
                return request;
            }
            requests.arrived.notified().await;
        }
    }

    /// Serves the group's queue, which also keeps the member in the group, until `on_error` fails.
    pub(crate) async fn serve(
        &self,
        on_error: impl Fn(&KafkaError, &str) -> Result<(), SourceError>,
    ) -> SourceError {
        let context = self.native.context();
        loop {
            match self.native.poll(Duration::ZERO) {
                // Going on would commit past it.
                Some(Ok(_)) => return "a message arrived outside its partition's queue".into(),
                Some(Err(error)) => {
                    if let Err(error) = on_error(&error, &context.last_reason()) {
                        return error;
                    }
                    continue;
                }
                None if context.served_any() => continue,
                None => {}
            }
            let _ = timeout(self.idle_poll, self.events.notified()).await;
        }
    }

    /// Reaches a broker, and fails for good if it refuses the client or lacks one of `topics`.
    pub(crate) async fn verify(&self, gate: &str, topics: Vec<String>) -> Result<(), SourceError> {
        let look_up = move |native: &Native| {
            topics.iter().try_for_each(|topic| verify_topic(native, topic))?;
            // Last, since it dials nothing itself, and librdkafka may wait a second before it does.
            let cluster = native.client().fetch_cluster_id(REQUEST_TIMEOUT);
            Ok(cluster.map(drop).ok_or("Kafka did not answer")?)
        };
        let cause = Mutex::new(String::new());
        let on_error = |error: &KafkaError, reason: &str| match error.rdkafka_error_code() {
            Some(Code::Authentication) => Err(SourceError::fatal(reason)),
            Some(Code::AllBrokersDown) => Err(format!("{reason}: {}", lock(&cause)).into()),
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::SSL) => {
                reason.clone_into(&mut lock(&cause));
                Ok(())
            }
            _ => judge(gate, error, reason),
        };
        tokio::select! {
            verified = self.call(look_up) => verified?,
            error = self.serve(on_error) => Err(error),
        }
    }
}

fn verify_topic(native: &Native, topic: &str) -> Result<(), SourceError> {
    let metadata = native.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    match metadata.topics().iter().find_map(|topic| topic.error()).map(Code::from) {
        Some(code) if code == Code::UnknownTopicOrPartition || is_lasting(code) => {
            Err(SourceError::fatal(format!("the topic {topic:?}: {code}")))
        }
        _ => Ok(()),
    }
}
