//! The gate that publishes the outbox.

mod batch;
mod claim;
mod gate;
mod rounds;
mod upkeep;

use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use lameduck::{BoxError, lock};
use lameduck_consumer::plumbing::{Backoff, LONGEST, within};
use sqlx::PgPool;

pub use self::gate::RelayGate;
use crate::{Record, table::Table};

const LARGEST_BATCH: usize = 65_535;
/// PostgreSQL's timeouts stop at 24 days, and the batch's is derived from the publisher's.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const DATABASE_TIMEOUT: Duration = Duration::from_secs(60);

type Publisher = Box<dyn Fn(Record) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// How to publish an [`Outbox`](crate::Outbox). End with [`publish`](Self::publish).
///
/// Any number of relays can share a table. At the shutdown a relay finishes its batch and takes no
/// other. One that is ordered [after](lameduck::GateOptions::after) another gate first publishes
/// what is in the table once that gate has drained, and fails if it cannot.
///
/// ```
/// # use lameduck::{Lameduck, ShutdownGate};
/// # use lameduck_postgres::{Outbox, Record, sqlx::PgPool};
/// # async fn send(record: Record) -> anyhow::Result<()> { Ok(()) }
/// # fn add(duck: &Lameduck, api: impl ShutdownGate, outbox: Outbox, pool: PgPool) {
/// duck.add("api", api);
/// duck.add("relay", outbox.relay(pool).batch_size(200).publish(send)).after("api");
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Relay {
    table: Table,
    pool: PgPool,
    batch_size: usize,
    timeout: Duration,
    backoff: Backoff,
    poll_interval: Duration,
    retention: Duration,
}

impl Relay {
    pub(crate) fn new(table: Table, pool: PgPool) -> Self {
        Self {
            table,
            pool,
            batch_size: 500,
            timeout: Duration::from_secs(10),
            backoff: Backoff::RETRY,
            poll_interval: Duration::from_secs(1),
            retention: Duration::from_secs(24 * 60 * 60),
        }
    }

    /// The most rows in one transaction, and so the most that a crash can repeat. The default is
    /// 500.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_size: rows, ..self }
    }

    /// Cancels a call of the publisher that takes longer than this, and counts it as a refusal. The
    /// default is 10 s.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: limit, ..self }
    }

    /// The least wait before a refused row is tried again. It doubles from `first` to `longest`,
    /// and each is shortened by up to half at random. The defaults are 100 ms and 10 s.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff { first, longest }, ..self }
    }

    /// How often an idle relay looks for rows that no notification announced. The default is 1 s.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { poll_interval: interval, ..self }
    }

    /// How long a published row is kept. The default is a day. Other rows are never deleted.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Calls `publisher`, an async function or either form of closure, for each row. It must return
    /// `Ok` only once the broker has confirmed the message.
    ///
    /// The keys of a batch are published side by side, and the rows of each key one after another.
    /// After an error, a panic or a timeout the row is tried again later, and holds back only its
    /// own key. During the shutdown, [`ShuttingDown`](lameduck::ShuttingDown) leaves the row to a
    /// peer. A closure is cloned for each call, so keep what it captures cheap to clone.
    pub fn publish<F, Publishing, E>(self, publisher: F) -> RelayGate
    where
        F: FnOnce(Record) -> Publishing + Clone + Send + 'static,
        Publishing: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        // So that it need not be `Sync`, as a consumer's handler need not.
        let publisher = std::sync::Mutex::new(publisher);
        let publisher = move |record| {
            let publish = lock(&publisher).clone();
            publish(record).map_err(Into::into).boxed()
        };
        RelayGate::new(self, Box::new(publisher))
    }

    fn check(&self) -> Result<(), String> {
        let tick = Duration::from_millis(1);
        within("batch_size", self.batch_size, 1, LARGEST_BATCH)?;
        within("timeout", self.timeout, tick, LONGEST_TIMEOUT)?;
        self.backoff.check()?;
        within("poll_interval", self.poll_interval, tick, LONGEST)
    }
}
