use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use crate::{Entry, Exit, rigs::Leftovers};

/// What a drill counted.
#[derive(Clone)]
pub struct Figures {
    /// Jobs published.
    pub published: u64,
    /// Published, and never done.
    pub lost: u64,
    /// Done more than once, or done and still in the broker at the end.
    pub repeated: u64,
    /// Started, and not done in that process.
    pub cut: u64,
    /// Dead-lettered by the broker.
    pub dead_lettered: u64,
    /// Where jobs have keys, started before the previous job of their key was done.
    pub out_of_order: Option<u64>,
    /// Started after the worker was signalled.
    pub late_starts: u64,
    /// From the later of the signal and the worker's last `done`, to its exit.
    pub exit_lag: Spread,
    /// In a drill of servers, the error of each call that failed.
    pub failed_calls: Option<Vec<String>>,
    /// How each replaced worker ended.
    pub exits: Vec<Exit>,
    /// What they were counted from.
    pub journal: Vec<Entry>,
}

impl Figures {
    pub(crate) fn count(
        published: u64,
        entries: Vec<Entry>,
        exits: Vec<Exit>,
        left: Leftovers,
    ) -> Self {
        let done = || entries.iter().filter(|entry| entry.done);
        let starts = || entries.iter().filter(|entry| !entry.done);
        let distinct = done().map(|entry| entry.id).collect::<HashSet<_>>().len() as u64;
        let (lost, finishes) = (published - distinct, done().count() as u64);

        let signalled: HashMap<_, _> =
            exits.iter().filter_map(|exit| Some((exit.pid, exit.signalled?))).collect();
        let is_late = |start: &&Entry| signalled.get(&start.pid).is_some_and(|&at| start.at > at);
        let last_done: HashMap<_, _> = done().map(|entry| (entry.pid, entry.at)).collect();
        let lag =
            |exit: &Exit| Some(exit.at - exit.signalled.max(last_done.get(&exit.pid).copied())?);
        Self {
            published,
            lost,
            repeated: finishes - distinct + left.waiting.saturating_sub(lost),
            cut: starts().count() as u64 - finishes,
            dead_lettered: left.dead_lettered,
            out_of_order: None,
            late_starts: starts().filter(is_late).count() as u64,
            exit_lag: Spread::of(exits.iter().filter_map(lag)),
            failed_calls: None,
            exits,
            journal: entries,
        }
    }

    /// Counts each worker's copy of a job as a job of its own.
    pub(crate) fn per_subscriber(self, copies: u64) -> Self {
        let done =
            || self.journal.iter().filter(|entry| entry.done).map(|entry| (entry.id, entry.pid));
        let distinct = done().collect::<HashSet<_>>().len() as u64;
        let repeated = done().count() as u64 - distinct;
        Self { published: copies, lost: copies - distinct, repeated, ..self }
    }

    pub(crate) fn by_key(self, keys: Option<u64>) -> Self {
        let overtakings = |keys| {
            let mut done = HashSet::new();
            let overtakes = |entry: &&Entry| {
                done.extend(entry.done.then_some(entry.id));
                !entry.done && entry.id >= keys && !done.contains(&(entry.id - keys))
            };
            self.journal.iter().filter(overtakes).count() as u64
        };
        Self { out_of_order: keys.map(overtakings), ..self }
    }

    /// The replaced workers that did not exit 0.
    pub fn unclean_exits(&self) -> impl Iterator<Item = &Exit> {
        self.exits.iter().filter(|exit| exit.code != Some(0))
    }

    /// Fails if a job was lost.
    pub fn ensure_none_lost(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.published > 0 && self.lost == 0, "jobs were lost");
        Ok(())
    }

    /// Fails unless nothing was lost, repeated, cut, dead-lettered or out of order, no call failed,
    /// and every exit was clean.
    pub fn ensure_perfect(&self) -> anyhow::Result<()> {
        let faults = self.lost
            + self.repeated
            + self.cut
            + self.dead_lettered
            + self.out_of_order.unwrap_or(0);
        let unclean = self.unclean_exits().next().map(|exit| exit.log.as_str());
        let example = unclean.or(self.failed_calls.iter().flatten().next().map(String::as_str));
        let perfect = self.published > 0 && faults == 0 && example.is_none();
        let lines = self.exits.iter().flat_map(|exit| exit.log.lines());
        let warnings =
            || lines.filter(|line| line.contains("WARN")).take(20).collect::<Vec<_>>().join("\n");
        anyhow::ensure!(
            perfect,
            "{}{}",
            table([("", self)]),
            example.map_or_else(warnings, String::from)
        );
        Ok(())
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let given_up = match (&self.failed_calls, self.out_of_order) {
            (Some(failed), _) => ("failed calls", failed.len().to_string()),
            (_, Some(count)) => ("out of order", count.to_string()),
            _ => ("dead-lettered", self.dead_lettered.to_string()),
        };
        vec![
            ("restarts", self.exits.len().to_string()),
            ("jobs", self.published.to_string()),
            ("lost", self.lost.to_string()),
            ("repeated", self.repeated.to_string()),
            ("cut", self.cut.to_string()),
            given_up,
            ("late starts", self.late_starts.to_string()),
            ("unclean exits", self.unclean_exits().count().to_string()),
            ("exit lag", self.exit_lag.to_string()),
        ]
    }
}

impl fmt::Debug for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", table([("", self)]), self.exits)
    }
}

/// Drills side by side, each under its heading.
pub fn table<'a>(columns: impl IntoIterator<Item = (&'a str, &'a Figures)>) -> String {
    let mut lines = vec![format!("{:14}", "")];
    for (heading, figures) in columns {
        lines[0] += &format!("{heading:>24}");
        for (row, (name, value)) in figures.rows().into_iter().enumerate() {
            if lines.len() == row + 1 {
                lines.push(format!("{name:14}"));
            }
            lines[row + 1] += &format!("{value:>24}");
        }
    }
    lines.join("\n") + "\n"
}

/// The median and the worst of some times, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The median.
    pub median: f64,
    /// The longest.
    pub worst: f64,
}

impl Spread {
    /// From microseconds.
    pub fn of(micros: impl IntoIterator<Item = i64>) -> Self {
        let mut micros = Vec::from_iter(micros);
        micros.sort_unstable();
        let millis = |micros: Option<&i64>| micros.map_or(f64::NAN, |&micros| micros as f64 / 1e3);
        Self { median: millis(micros.get(micros.len() / 2)), worst: millis(micros.last()) }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} ms (worst {:.1})", self.median, self.worst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_sees_each_kind_of_fault() {
        let line = |done, id, at, pid| Entry { done, id, at, pid };
        let journal = [
            line(false, 0, 1_000, 7),
            line(false, 1, 6_000, 7),
            line(true, 0, 7_000, 7),
            line(false, 0, 9_500, 8),
            line(true, 0, 9_900, 8),
        ];
        let exit =
            Exit { pid: 7, code: Some(0), signalled: Some(5_000), at: 9_000, log: "".into() };
        let left = Leftovers { waiting: 3, dead_lettered: 0 };
        let figures = Figures::count(3, journal.into(), vec![exit], left);
        assert_eq!((figures.lost, figures.repeated, figures.cut), (2, 2, 1));
        assert_eq!((figures.late_starts, figures.exit_lag.median), (1, 2.0));
        assert!(figures.ensure_perfect().is_err());
        assert_eq!(figures.by_key(Some(1)).out_of_order, Some(1));
    }
}
