//! One shutdown, as the workers' journal shows it.

use std::{collections::HashMap, fmt, ops::Range};

use anyhow::Context;
use drill::{Entry, Exit, Figures};

/// How much is shown before the signal and after the exit, in microseconds.
const MARGIN: i64 = 300_000;
const COLUMNS: i64 = 72;

/// All times are microseconds since the signal.
pub struct Timeline {
    pub window: Range<i64>,
    pub exit: i64,
    /// The stopping worker's jobs, in rows of jobs that do not overlap.
    pub rows: Vec<Vec<Range<i64>>>,
    /// When each job that the other workers finished was done.
    pub done_by_peers: Vec<i64>,
}

impl Timeline {
    /// The stop that had the most work to finish.
    pub fn of_busiest_stop(figures: &Figures) -> anyhow::Result<Self> {
        let all = figures.exits.iter().filter_map(|exit| Self::of(exit, &figures.journal));
        all.max_by_key(|timeline| timeline.finished_after_the_signal()).context("nothing stopped")
    }

    fn of(exit: &Exit, journal: &[Entry]) -> Option<Self> {
        let signal = exit.signalled?;
        let window = -MARGIN..exit.at - signal + MARGIN;
        let (mut starts, mut jobs, mut done_by_peers) = (HashMap::new(), Vec::new(), Vec::new());
        for entry in journal {
            let at = entry.at - signal;
            match (entry.pid == exit.pid, entry.done && window.contains(&at)) {
                (true, true) => jobs.push(starts.remove(&entry.id)?..at),
                (true, false) => drop(starts.insert(entry.id, at.max(window.start))),
                (false, true) => done_by_peers.push(at),
                (false, false) => {}
            }
        }
        Some(Self { window, exit: exit.at - signal, rows: into_rows(jobs), done_by_peers })
    }

    fn finished_after_the_signal(&self) -> usize {
        self.rows.iter().flatten().filter(|job| job.end > 0).count()
    }

    /// What it shows, in a sentence.
    pub fn caption(&self) -> String {
        let last = self.rows.iter().flatten().map(|job| job.end).fold(0, i64::max);
        let (count, lag) = (self.finished_after_the_signal(), (self.exit - last) as f64 / 1e3);
        format!(
            "After SIGTERM the worker finished {count} jobs, and {lag:.1} ms later it was gone."
        )
    }

    /// Where a time falls on a scale of this width.
    pub fn place(&self, at: i64, width: i64) -> i64 {
        (at - self.window.start) * width / (self.window.end - self.window.start)
    }

    fn column(&self, at: i64) -> usize {
        self.place(at, COLUMNS) as usize
    }

    fn blank_line(&self) -> Vec<char> {
        let mut line = vec![' '; COLUMNS as usize];
        (line[self.column(0)], line[self.column(self.exit)]) = ('┊', '┊');
        line
    }
}

fn into_rows(mut jobs: Vec<Range<i64>>) -> Vec<Vec<Range<i64>>> {
    jobs.sort_by_key(|job| job.start);
    let mut rows: Vec<Vec<Range<i64>>> = Vec::new();
    for job in jobs {
        match rows.iter_mut().find(|row| row.iter().all(|other| other.end <= job.start)) {
            Some(row) => row.push(job),
            None => rows.push(vec![job]),
        }
    }
    rows
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (signal, gap) = (self.column(0), self.column(self.exit) - self.column(0));
        writeln!(
            f,
            "One shutdown with lameduck. A bar is a job, and a dot is one that is done.\n"
        )?;
        writeln!(f, "{:8}{:signal$}{:gap$} exit, {} ms", "", "", "SIGTERM", self.exit / 1_000)?;
        for (number, row) in self.rows.iter().enumerate() {
            let mut line = self.blank_line();
            for job in row {
                line[self.column(job.start)..=self.column(job.end)].fill('━');
                line[self.column(job.start)] = '╺';
            }
            let name = if number == 0 { "worker" } else { "" };
            writeln!(f, "{name:8}{}", String::from_iter(line).trim_end())?;
        }
        let mut line = self.blank_line();
        self.done_by_peers.iter().for_each(|&at| line[self.column(at)] = '•');
        write!(f, "{:8}{}\n\n{}", "peers", String::from_iter(line).trim_end(), self.caption())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shows_what_the_journal_says() {
        let line = |done, id, millis: i64, pid| Entry { done, id, at: millis * 1_000, pid };
        let journal = [
            line(false, 0, 100, 7),
            line(false, 1, 900, 7),
            line(true, 0, 950, 7),
            line(false, 2, 960, 7),
            line(true, 1, 1_050, 7),
            line(true, 2, 1_100, 7),
            line(true, 3, 1_200, 8),
        ];
        let (signalled, log) = (Some(1_000_000), String::new());
        let exit = Exit { pid: 7, code: Some(0), signalled, at: 1_102_000, log };
        let timeline = Timeline::of(&exit, &journal).unwrap();
        assert_eq!(timeline.rows[0], [-MARGIN..-50_000, -40_000..100_000]);
        assert_eq!((timeline.rows.len(), &timeline.done_by_peers[..]), (2, &[200_000][..]));
        assert!(timeline.to_string().ends_with("finished 2 jobs, and 2.0 ms later it was gone."));
    }
}
