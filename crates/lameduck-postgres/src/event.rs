use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use crate::{
    Error,
    error::{check_key, check_text},
};

/// Above what brokers take by default. A row that none would take holds up its key for good.
const LARGEST_PAYLOAD: usize = 64 << 20;

/// A message to [enqueue](crate::Outbox::enqueue). Its `Debug` leaves the payload out.
///
/// ```
/// use lameduck_postgres::Event;
///
/// let event = Event::new("orders", "order-7", r#"{"total":12}"#).header("type", "placed");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Event {
    pub(crate) topic: String,
    pub(crate) key: String,
    pub(crate) payload: Vec<u8>,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Event {
    /// `topic` tells your publisher where it goes. Events with the same `key`, of 1 to 1,024 bytes,
    /// are published one at a time and in order, whatever their topics.
    pub fn new(
        topic: impl Into<String>,
        key: impl Into<String>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        let (topic, key, payload) = (topic.into(), key.into(), payload.into());
        Self { topic, key, payload, headers: BTreeMap::new() }
    }

    /// Sets a header, such as `traceparent`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_text("an event's topic", &self.topic)?;
        check_key("an event's key", &self.key)?;
        for text in self.headers.iter().flat_map(|(name, value)| [name, value]) {
            check_text("an event's header", text)?;
        }
        let size = "the size of an event's payload";
        lameduck_consumer::plumbing::within(size, self.payload.len(), 0, LARGEST_PAYLOAD)
            .map_err(Error::Invalid)
    }
}

/// A row of the outbox, as the publisher gets it. Cloning it is cheap, and its `Debug` leaves the
/// payload out.
#[derive(Clone)]
pub struct Record(pub(crate) Arc<Row>);

pub(crate) struct Row {
    pub(crate) id: i64,
    pub(crate) message_id: String,
    pub(crate) created_at: SystemTime,
    pub(crate) failures: u32,
    pub(crate) event: Event,
}

impl Record {
    /// Its place in the table. Within a key, later events have higher ids.
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// A UUID that stays the same if the row is published again: a receiver's idempotency key.
    pub fn message_id(&self) -> &str {
        &self.0.message_id
    }

    /// Where it goes.
    pub fn topic(&self) -> &str {
        &self.0.event.topic
    }

    /// What it is ordered by.
    pub fn key(&self) -> &str {
        &self.0.event.key
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        &self.0.event.payload
    }

    /// The headers' names and values, ordered by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.event.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// When the transaction that enqueued it began.
    pub fn created_at(&self) -> SystemTime {
        self.0.created_at
    }

    /// Which try this is, from 1, counting the refusals in every process.
    pub fn attempt(&self) -> u32 {
        self.0.failures.saturating_add(1)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(to {:?}, {} bytes)", self.topic, self.payload.len())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Record").field(&self.id()).field(&self.0.event).finish()
    }
}
