//! Taking rows so that each key keeps its order, whatever other relays do.
//!
//! A relay looks at a window that holds the first waiting rows of each key in it. It locks each
//! key's first row, which makes the key its own, and then the rows behind. It keeps only an unbroken
//! run from the first, so no row is published while an earlier one of its key is waiting.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use sqlx::{PgConnection, PgTransaction, Row as _, postgres::PgRow};

use super::{Relay, batch::OPEN_FOR};
use crate::{Event, Record, connection, event::Row};

/// A batch takes no further row once its payloads are this large.
const BATCH_BYTES: usize = 16 << 20;
/// How long a relay may be late with its batch before the database hands the rows to another.
const GRACE: Duration = Duration::from_secs(20);

/// An outbox swings between empty and full faster than its statistics follow, and a plan made for
/// an empty one reads it all. With these settings each statement has one plan left.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = ";

const OLDEST: &str = "
    SELECT id, key, octet_length(payload), retry_at <= now() FROM {table}
    WHERE published_at IS NULL ORDER BY published_at, id LIMIT $1";

const KEYS_AFTER: &str = "
    SELECT id, key, octet_length(payload), retry_at <= now() FROM {table}
    WHERE published_at IS NULL AND key > $2 ORDER BY key, id LIMIT $1";

/// The CASE leaves the planner only the primary key.
const LOCK: &str = "
    SELECT id, message_id::text, topic, key, payload, headers::text, failures,
        date_part('epoch', created_at)
    FROM {table}
    WHERE id = ANY($1) AND CASE WHEN published_at IS NULL THEN (retry_at > now()) IS NOT TRUE END
    FOR UPDATE SKIP LOCKED";

/// Where to look for rows.
#[derive(Clone, Copy)]
pub(super) enum Window<'a> {
    Oldest,
    /// For when the oldest rows are held back, or a peer has them.
    KeysAfter(&'a str),
}

/// Which of the rows in a window to take.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Due,
    /// Those up to this id that were never refused.
    Untried {
        through: i64,
    },
}

/// What a window showed.
pub(super) struct Sighting {
    /// Its last key, if it was full, so that there may be rows beyond it.
    pub(super) more_after: Option<String>,
    pub(super) wanted: usize,
    pub(super) taken: usize,
}

pub(super) struct Claim<'c> {
    pub(super) tx: PgTransaction<'c>,
    /// The rows of each key, in order.
    pub(super) keys: Vec<Vec<Record>>,
    pub(super) sighting: Sighting,
}

/// A waiting row's id, key and size, and whether its retry is due if it was ever refused.
type Candidate = (i64, String, i32, Option<bool>);

impl Relay {
    pub(super) async fn begin<'c>(
        &self,
        on: &'c mut PgConnection,
    ) -> sqlx::Result<PgTransaction<'c>> {
        let patience = (OPEN_FOR + self.timeout + GRACE).as_millis();
        connection::begin(on, &format!("{BEGIN}{patience}")).await
    }

    pub(super) async fn claim<'c>(
        &self,
        on: &'c mut PgConnection,
        window: Window<'_>,
        wanted: Wanted,
    ) -> sqlx::Result<Claim<'c>> {
        let (mut tx, size) = (self.begin(on).await?, self.batch_size as i64);
        let look = match window {
            Window::Oldest => sqlx::query_as(self.table.sql(OLDEST)).bind(size),
            Window::KeysAfter(key) => {
                sqlx::query_as(self.table.sql(KEYS_AFTER)).bind(size).bind(key)
            }
        };
        let candidates: Vec<Candidate> = look.fetch_all(&mut *tx).await?;
        let runs = runs(&candidates, wanted);

        let mut locked = self.lock(&mut tx, runs.iter().map(|run| run[0]).collect()).await?;
        let won = runs.iter().filter(|run| locked.contains_key(&run[0]));
        let behind = won.flat_map(|run| &run[1..]).copied().collect();
        locked.extend(self.lock(&mut tx, behind).await?);

        let unbroken = |run: &Vec<i64>| run.iter().map_while(|id| locked.remove(id)).collect();
        let keys: Vec<Vec<_>> = runs.iter().map(unbroken).collect();
        let sighting = Sighting {
            more_after: candidates.get(self.batch_size - 1).map(|(_, key, ..)| key.clone()),
            wanted: runs.iter().map(Vec::len).sum(),
            taken: keys.iter().map(Vec::len).sum(),
        };
        Ok(Claim { tx, keys, sighting })
    }

    async fn lock(
        &self,
        tx: &mut PgTransaction<'_>,
        ids: Vec<i64>,
    ) -> sqlx::Result<HashMap<i64, Record>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let rows = sqlx::query(self.table.sql(LOCK)).bind(ids).fetch_all(&mut **tx).await?;
        rows.iter().map(|row| record(row).map(|record| (record.id(), record))).collect()
    }
}

/// For each key, the ids from its first row up to the first that is not wanted.
fn runs(candidates: &[Candidate], wanted: Wanted) -> Vec<Vec<i64>> {
    let (mut runs, mut places, mut held) = (Vec::new(), HashMap::new(), HashSet::new());
    let mut bytes = 0;
    for (id, key, size, retry_is_due) in candidates {
        let is_wanted = match wanted {
            Wanted::Due => retry_is_due.unwrap_or(true),
            Wanted::Untried { through } => retry_is_due.is_none() && *id <= through,
        };
        if !is_wanted {
            held.insert(key);
        } else if bytes < BATCH_BYTES && !held.contains(key) {
            bytes += *size as usize;
            let place = *places.entry(key).or_insert_with(|| {
                runs.push(Vec::new());
                runs.len() - 1
            });
            runs[place].push(*id);
        }
    }
    runs
}

fn record(row: &PgRow) -> sqlx::Result<Record> {
    let headers = serde_json::from_str(row.try_get(5)?).map_err(sqlx::Error::decode)?;
    let since_1970 = Duration::try_from_secs_f64(row.try_get(7)?).unwrap_or_default();
    Ok(Record(Arc::new(Row {
        id: row.try_get(0)?,
        message_id: row.try_get(1)?,
        event: Event {
            topic: row.try_get(2)?,
            key: row.try_get(3)?,
            payload: row.try_get(4)?,
            headers,
        },
        failures: row.try_get::<i32, _>(6)?.unsigned_abs(),
        created_at: SystemTime::UNIX_EPOCH + since_1970,
    })))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_run_never_passes_a_row_of_its_key(
            rows in prop::collection::vec(("[a-d]", 0..6 << 20, any::<Option<bool>>()), 0..24),
        ) {
            let numbered = rows.into_iter().zip(0..);
            let rows: Vec<_> = numbered.map(|((key, size, due), id)| (id, key, size, due)).collect();
            let runs = runs(&rows, Wanted::Due);
            for run in &runs {
                let of_key = rows.iter().filter(|row| row.1 == rows[run[0] as usize].1);
                let due: Vec<_> = of_key.take_while(|r| r.3 != Some(false)).map(|r| r.0).collect();
                prop_assert!(due.starts_with(run));
            }
            let bytes: i32 = runs.iter().flatten().map(|&id| rows[id as usize].2).sum();
            prop_assert!((bytes as usize) < BATCH_BYTES + (6 << 20));
            prop_assert!(!runs.is_empty() || rows.first().is_none_or(|row| row.3 == Some(false)));
        }
    }
}
