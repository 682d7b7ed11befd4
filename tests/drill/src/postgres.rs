//! The drills of the outbox and of idempotency keys, which check more than the ledger's counts.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use lameduck_postgres::sqlx;

use crate::{
    Drill, Entry, Figures, Ledger, Process, Rig, Stop,
    restarts::await_the_rest,
    rigs::{
        Leftovers,
        postgres::Database,
        rabbitmq::{Kind, Queue},
    },
    table,
};

/// The rows of a key come in bursts, so that a batch has several rows of each of many keys, and
/// shares keys with the batches before and after it.
fn key_of(row: u64) -> u64 {
    row / 2_000 % 5 * 100 + row % 100
}

/// What the outbox drill counted.
#[derive(Debug)]
pub struct Relayed {
    /// The ledger's counts.
    pub figures: Figures,
    /// Rows that were first started before the one ahead of them in their key was done.
    pub out_of_order: u64,
    /// Restarts that came while rows were still waiting.
    pub under_load: usize,
    stop: Stop,
}

/// Three relays work off `rows` rows, and are replaced at even steps of the way.
pub async fn relay(drill: &Drill, rows: u64) -> anyhow::Result<Relayed> {
    let (database, ledger) = (Database::new().await?, Ledger::new()?);
    let first = (0..database.workers()).map(|_| drill.start_worker(&database, &ledger));
    let mut relays = VecDeque::from(try_join_all(first).await?);
    // Slow enough that a relay starts well within one step.
    database.enqueue((0..rows).map(|row| (key_of(row), format!("{row} {}", 5 + row % 20)))).await?;

    let (mut exits, mut under_load) = (Vec::new(), 0);
    let step = rows as usize / (drill.restarts + 2);
    for restart in 1..=drill.restarts {
        relays.push_back(drill.start_worker(&database, &ledger).await?);
        let done = ledger.awaits(restart * step, |entry| entry.done).await?;
        // Whichever was last at work, since a restart of an idle relay proves little.
        let busy = done.iter().rev().find_map(|e| relays.iter().position(|r| r.pid == e.pid));
        let mut leaving = relays.remove(busy.unwrap_or(0)).context("there are no relays")?;
        under_load += usize::from(ledger.done()? < rows);
        leaving.signal(drill.stop.signal())?;
        exits.push(leaving.exit().await?);
    }
    await_the_rest(&ledger, rows).await?;
    try_join_all(relays.into_iter().map(Process::terminate)).await?;

    let entries = ledger.entries()?;
    let out_of_order = out_of_order(rows, &entries);
    let figures = Figures::count(rows, entries, exits, database.leftovers().await?);
    Ok(Relayed { figures, out_of_order, under_load, stop: drill.stop })
}

fn out_of_order(rows: u64, entries: &[Entry]) -> u64 {
    let mut newest = HashMap::new();
    let ahead: Vec<_> = (0..rows).map(|row| newest.insert(key_of(row), row)).collect();
    let (mut done, mut early) = (HashSet::new(), 0);
    for entry in entries {
        if entry.done {
            done.insert(entry.id);
        } else if ahead[entry.id as usize].is_some_and(|ahead| !done.contains(&ahead)) {
            early += 1;
        }
    }
    early
}

impl Relayed {
    /// Prints the figures, and fails if a promise was broken.
    pub fn show(&self) -> anyhow::Result<()> {
        print!("{}", table([("outbox", &self.figures)]));
        println!("{:14}{:>24}", "out of order", self.out_of_order);
        println!("{:14}{:>24}", "under load", self.under_load);
        ensure!(self.figures.lost == 0, "rows were lost");
        ensure!(self.out_of_order == 0, "rows overtook earlier ones of their key");
        if self.stop == Stop::Term { self.figures.ensure_perfect() } else { Ok(()) }
    }
}

/// What the idempotency drill counted.
#[derive(Debug)]
pub struct Charged {
    /// The ledger's counts. Each job that was cut had been charged, and was delivered again.
    pub figures: Figures,
    balance: i64,
    charges: i64,
}

struct Charges(Queue, Database);

/// Each job is a message that charges an account with its ID.
pub async fn charge(drill: &Drill) -> anyhow::Result<Charged> {
    let rig = Charges(Queue::new(Kind::Classic).await?, Database::new().await?);
    rig.1.execute("CREATE TABLE account AS SELECT 0::bigint balance, 0::bigint charges").await?;
    let figures = drill.run(&rig, |_| ()).await?;
    let account = sqlx::query_as("SELECT balance, charges FROM account").fetch_one(&rig.1.pool);
    let (balance, charges) = account.await?;
    Ok(Charged { figures, balance, charges })
}

impl Charged {
    /// Prints the figures, and fails unless the balance is exact.
    pub fn show(&self) -> anyhow::Result<()> {
        let jobs = i64::try_from(self.figures.published)?;
        let exact = -(0..jobs).sum::<i64>();
        print!("{}", table([("charges", &self.figures)]));
        for (name, value) in
            [("charges", self.charges), ("balance", self.balance), ("exact", exact)]
        {
            println!("{name:14}{value:>24}");
        }
        ensure!((self.balance, self.charges) == (exact, jobs), "the balance is wrong");
        Ok(())
    }
}

impl Rig for Charges {
    fn arguments(&self) -> Vec<String> {
        let mut arguments = crate::rigs::arguments("charges", &self.0.url, &self.0.name);
        arguments.extend(["--database".to_owned(), self.1.url.clone()]);
        arguments
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        self.0.publish(jobs).await
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        self.0.leftovers().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_starts_before_the_one_ahead_is_done_is_out_of_order() {
        let line = |done, id| Entry { done, id, at: 0, pid: 1 };
        let ordered = [line(false, 0), line(false, 1), line(true, 0), line(false, 100)];
        assert_eq!(out_of_order(200, &ordered), 0);
        assert_eq!(out_of_order(200, &[line(false, 0), line(false, 100)]), 1);
    }
}
