//! A gate that does not use the engine.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use lameduck::{BoxError, GateContext, ShutdownGate, lock};
use lameduck_test::conformance::{Fixture, Stage, Work, check};

/// The ids of the rows that are still to be done.
#[derive(Clone, Default)]
struct Table {
    rows: Arc<Mutex<BTreeSet<u64>>>,
    deletes_first: bool,
}

struct Poller(Table, Work);

impl ShutdownGate for Poller {
    async fn start(&self, cx: GateContext) -> Result<(), BoxError> {
        let (table, work, stopping) = (self.0.clone(), self.1.clone(), cx.stopping());
        cx.label().admit()?.into_task(async move {
            while !stopping.is_cancelled() {
                let next = lock(&table.rows).first().copied();
                if let Some(id) = next {
                    if table.deletes_first {
                        lock(&table.rows).remove(&id);
                    }
                    if work.run(id).await.is_ok() {
                        lock(&table.rows).remove(&id);
                    }
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        Ok(())
    }

    async fn pause(&self) -> Result<(), BoxError> {
        Ok(())
    }

    fn active_count(&self) -> usize {
        0
    }

    async fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl Fixture for Table {
    fn gate(&self, work: Work) -> impl ShutdownGate {
        Poller(self.clone(), work)
    }

    async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError> {
        lock(&self.rows).extend(ids);
        Ok(())
    }

    async fn leftovers(&self) -> Result<u64, BoxError> {
        Ok(lock(&self.rows).len() as u64)
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_of_ones_own_conforms_unless_it_deletes_first() {
    check(async || anyhow::Ok(Table::default())).await.unwrap();
    let hasty = check(async || anyhow::Ok(Table { deletes_first: true, ..Table::default() })).await;
    assert_eq!(hasty.unwrap_err().at(Stage::Overdue), Some("messages [0] were lost or stranded"));
}
