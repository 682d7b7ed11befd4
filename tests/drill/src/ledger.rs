use std::{
    collections::HashSet,
    io::Read,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, bail};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::{Program, patiently};

/// The workers' journal, read as it grows.
#[derive(Debug)]
pub struct Ledger {
    journal: NamedTempFile,
    read: Mutex<Lines>,
}

#[derive(Debug, Default)]
struct Lines {
    partial: String,
    entries: Vec<Entry>,
    done: HashSet<u64>,
}

/// One line of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `done`, or else `start`.
    pub done: bool,
    /// The job.
    pub id: u64,
    /// Microseconds since 1970.
    pub at: i64,
    /// The worker.
    pub pid: u32,
}

impl Ledger {
    /// An empty journal.
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { journal: NamedTempFile::new()?, read: Mutex::default() })
    }

    /// A command for a worker that writes to this journal.
    pub fn worker(&self, program: &Program, arguments: &[String], concurrency: usize) -> Command {
        let mut command = program.command();
        command.args(arguments).arg("--journal").arg(self.journal.path());
        command.args(["--concurrency", &concurrency.to_string()]);
        command
    }

    /// Every line so far.
    pub fn entries(&self) -> anyhow::Result<Vec<Entry>> {
        Ok(self.refresh()?.entries.clone())
    }

    /// How many different jobs are done.
    pub fn done(&self) -> anyhow::Result<u64> {
        Ok(self.refresh()?.done.len() as u64)
    }

    pub(crate) fn done_ids(&self) -> anyhow::Result<HashSet<u64>> {
        Ok(self.refresh()?.done.clone())
    }

    /// Waits until `count` lines match, and returns them.
    pub async fn awaits(
        &self,
        count: usize,
        matches: impl Fn(&Entry) -> bool,
    ) -> anyhow::Result<Vec<Entry>> {
        let (mut found, mut seen) = (Vec::new(), 0);
        let appear = async {
            loop {
                {
                    let entries = &self.refresh()?.entries;
                    found.extend(entries[seen..].iter().copied().filter(&matches));
                    seen = entries.len();
                }
                if found.len() >= count {
                    return anyhow::Ok(());
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let appeared = patiently("lines in the journal", appear).await;
        appeared.with_context(|| format!("{} of {count} appeared", found.len()))??;
        Ok(found)
    }

    fn refresh(&self) -> anyhow::Result<MutexGuard<'_, Lines>> {
        let mut guard = lameduck::lock(&self.read);
        let Lines { partial, entries, done } = &mut *guard;
        self.journal.as_file().read_to_string(partial)?;
        let complete = partial.rfind('\n').map_or(0, |end| end + 1);
        for line in partial.drain(..complete).as_str().lines() {
            let [event, id, at, pid] = line.split(' ').collect::<Vec<_>>()[..] else {
                bail!("the journal has the line {line:?}");
            };
            let entry = Entry {
                done: event == "done",
                id: id.parse()?,
                at: at.parse()?,
                pid: pid.parse()?,
            };
            done.extend(entry.done.then_some(entry.id));
            entries.push(entry);
        }
        Ok(guard)
    }
}
