use std::{
    fmt,
    hash::Hash,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use rdkafka::{
    Message as _, Timestamp,
    message::{BorrowedHeaders, BorrowedMessage, Header, Headers, OwnedHeaders},
};

use crate::partition::Partition;

/// A record from Kafka. Cloning it is cheap, and its `Debug` leaves the key and the body out.
#[derive(Clone)]
pub struct Message {
    burst: Arc<Burst>,
    index: usize,
}

/// Records that were polled together. They share their allocations.
pub(crate) struct Burst {
    partition: Arc<Partition>,
    bytes: Vec<u8>,
    records: Vec<Record>,
}

struct Record {
    ticket: u64,
    offset: i64,
    timestamp: Timestamp,
    key: Option<Range<usize>>,
    payload: Option<Range<usize>>,
    headers: Option<OwnedHeaders>,
}

impl Burst {
    /// One slow record keeps its whole burst in memory.
    const FULL: usize = 32 * 1024;

    pub(crate) fn new(partition: &Arc<Partition>) -> Self {
        Self { partition: Arc::clone(partition), bytes: Vec::new(), records: Vec::new() }
    }

    pub(crate) fn push(&mut self, ticket: u64, polled: &BorrowedMessage<'_>) {
        self.bytes.reserve(polled.key_len() + polled.payload_len());
        let mut store = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        self.records.push(Record {
            ticket,
            offset: polled.offset(),
            timestamp: polled.timestamp(),
            key: polled.key().map(&mut store),
            payload: polled.payload().map(&mut store),
            headers: polled.headers().map(BorrowedHeaders::detach),
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL
    }

    pub(crate) fn into_messages(self) -> impl Iterator<Item = Message> {
        let burst = Arc::new(self);
        (0..burst.len()).map(move |index| Message { burst: Arc::clone(&burst), index })
    }
}

impl Message {
    /// The payload, which is empty for a tombstone.
    pub fn body(&self) -> &[u8] {
        self.payload().unwrap_or_default()
    }

    /// The payload, or `None` for a tombstone.
    pub fn payload(&self) -> Option<&[u8]> {
        self.record().payload.clone().map(|range| &self.burst.bytes[range])
    }

    /// The key. Messages without one run in no particular order.
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key.clone().map(|range| &self.burst.bytes[range])
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.burst.partition.topic
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.burst.partition.number
    }

    /// The offset in its partition.
    pub fn offset(&self) -> i64 {
        self.record().offset
    }

    /// When it was created, or appended to the log.
    pub fn timestamp(&self) -> Timestamp {
        self.record().timestamp
    }

    /// The value of the last header of this name.
    ///
    /// ```
    /// fn span(message: &lameduck_kafka::Message) -> tracing::Span {
    ///     let parent = message.header("traceparent").map(String::from_utf8_lossy);
    ///     tracing::info_span!("order", parent = parent.as_deref())
    /// }
    /// ```
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.key == name).last()?.value
    }

    /// The headers, apart from any whose name is not UTF-8.
    pub fn headers(&self) -> impl Iterator<Item = Header<'_, &[u8]>> {
        self.record().headers.iter().flat_map(|headers| {
            // rdkafka panics on such a name, and has no other way to read one.
            let read = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?;
            (0..headers.count()).filter_map(read)
        })
    }

    /// A copy of all the headers, for a record that carries them on.
    pub fn to_headers(&self) -> OwnedHeaders {
        self.record().headers.clone().unwrap_or_default()
    }

    pub(crate) fn origin(&self) -> &Partition {
        &self.burst.partition
    }

    pub(crate) fn ticket(&self) -> u64 {
        self.record().ticket
    }

    pub(crate) fn size(&self) -> usize {
        self.body().len() + self.key().map_or(0, <[u8]>::len)
    }

    fn record(&self) -> &Record {
        &self.burst.records[self.index]
    }
}

impl lameduck_consumer::Message for Message {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    fn order_key(&self) -> Option<impl Hash> {
        self.key().map(|key| (self.sequence(), key))
    }

    fn sequence(&self) -> impl Hash {
        (self.topic(), self.partition())
    }
}

struct Name<'a>(&'a Message);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} offset {}", self.0.origin(), self.0.offset())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({}, {} bytes)", Name(self), self.body().len())
    }
}
