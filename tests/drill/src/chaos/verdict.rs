//! Holds the ledger against each round's faults, and each exit against the ledger.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, ensure};

use super::{
    CLOSE, DRAIN, Subjected,
    fault::{Fault, Faults},
};
use crate::{Entry, Exit, Source};

/// For the harness to notice an exit on a busy machine.
const SLACK: Duration = Duration::from_millis(500);

pub(super) struct Round {
    pub(super) faults: Faults,
    pub(super) ids: Range<u64>,
    pub(super) failing: HashSet<u64>,
    pub(super) failed_calls: Vec<u64>,
    pub(super) exits: Vec<Exit>,
}

impl Round {
    pub(super) fn new(faults: Faults, ids: Range<u64>) -> Self {
        Self { faults, ids, failing: HashSet::new(), failed_calls: Vec::new(), exits: Vec::new() }
    }

    /// A kill, a broken connection, or a stop that said it was unclean.
    pub(super) fn was_cut(&self) -> bool {
        self.faults.breaks_connections() || self.exits.iter().any(|exit| exit.code != Some(0))
    }

    pub(super) fn may_lose(&self, subjected: Subjected) -> bool {
        self.was_cut() && !matches!(subjected, Subjected::Consumer(source) if source.redelivers())
    }

    /// The jobs that should be done. A server does not retry a call that failed.
    pub(super) fn owed(&self, subjected: Subjected) -> impl Iterator<Item = u64> {
        let retries = matches!(subjected, Subjected::Consumer(_));
        self.ids.clone().filter(move |id| retries || !self.failing.contains(id))
    }

    fn may_repeat(&self, subjected: Subjected) -> bool {
        let by_prefix =
            matches!(subjected, Subjected::Consumer(source) if source.settles_by_prefix());
        self.was_cut() || (by_prefix && self.faults.has(Fault::Failing))
    }
}

pub(super) fn judge(
    subjected: Subjected,
    rounds: &[Round],
    entries: &[Entry],
) -> anyhow::Result<String> {
    let fans_out = matches!(subjected, Subjected::Consumer(Source::RedisPubsub));
    let mut runs = HashMap::<_, Vec<u32>>::new();
    entries.iter().filter(|e| e.done).for_each(|e| runs.entry(e.id).or_default().push(e.pid));
    let repeats = |id| {
        let pids = runs.get(&id).map_or(&[][..], Vec::as_slice);
        let allowed = if fans_out { HashSet::<&u32>::from_iter(pids).len() } else { 1 };
        pids.len().saturating_sub(allowed)
    };
    let failing: HashSet<_> = rounds.iter().flat_map(|round| &round.failing).copied().collect();

    let (mut lost, mut repeated, mut undisturbed) = (0, 0, true);
    for (number, round) in rounds.iter().enumerate() {
        let context = || format!("in round {number}, with the exits {:#?}", round.exits);
        let missing = Vec::from_iter(round.owed(subjected).filter(|id| !runs.contains_key(id)));
        let twice = Vec::from_iter(round.ids.clone().filter(|&id| repeats(id) > 0));
        let failed = Vec::from_iter(round.failed_calls.iter().filter(|id| !failing.contains(id)));
        undisturbed &= !round.faults.breaks_connections();
        let check = || {
            ensure!(missing.is_empty() || round.may_lose(subjected), "{missing:?} were lost");
            ensure!(
                twice.is_empty() || round.may_repeat(subjected),
                "{twice:?} were repeated: {:?}",
                Vec::from_iter(entries.iter().filter(|entry| twice.contains(&entry.id)))
            );
            ensure!(failed.is_empty() || round.was_cut(), "the calls {failed:?} failed");
            round.exits.iter().filter(|exit| exit.code.is_some()).try_for_each(|exit| {
                ensure!(exit.code == Some(0) || number > 0, "nothing explains an unclean exit");
                let own = Vec::from_iter(entries.iter().filter(|entry| entry.pid == exit.pid));
                check_exit(exit, &own, &failing, subjected, undisturbed)
            })
        };
        check().with_context(context)?;
        (lost, repeated) = (lost + missing.len(), repeated + twice.len());
    }
    let exits = || rounds.iter().flat_map(|round| &round.exits);
    let with_code = |code| exits().filter(|exit| exit.code == code).count();
    Ok(format!(
        "{} rounds, {} jobs, {lost} lost, {repeated} repeated; {} clean exits, {} unclean, {} killed",
        rounds.len(),
        rounds.iter().flat_map(|round| round.ids.clone()).count(),
        with_code(Some(0)),
        with_code(Some(1)),
        with_code(None),
    ))
}

fn check_exit(
    exit: &Exit,
    entries: &[&Entry],
    failing: &HashSet<u64>,
    subjected: Subjected,
    undisturbed: bool,
) -> anyhow::Result<()> {
    ensure!(exit.took() < DRAIN + CLOSE + SLACK, "a worker took {:?}", exit.took());
    let verdict = if exit.code == Some(0) { " clean" } else { " unclean" };
    let summary =
        exit.log.lines().rfind(|line| line.contains(&format!("{verdict} stop after SIGTERM")));
    let summary = summary.context("an exit code has no summary that agrees")?;

    let done = entries.iter().filter(|entry| entry.done).count();
    let lines =
        |done| entries.iter().filter(|e| e.done == done && !failing.contains(&e.id)).count();
    let Subjected::Consumer(_) = subjected else {
        // A caller that is gone takes its handler with it.
        ensure!(
            exit.code != Some(0) || !undisturbed || lines(false) == lines(true),
            "a cut was hidden"
        );
        return Ok(());
    };
    ensure!(
        lines(false) == lines(true) || summary.contains("missed the deadline"),
        "a cut was hidden"
    );

    let finished = summary.rsplit_once(" finished ").and_then(|(_, rest)| rest.split(' ').next());
    let finished: usize = finished.context("the summary has no count")?.parse()?;
    let exact = undisturbed && exit.code == Some(0);
    ensure!(
        finished <= done && (finished == done || !exact),
        "it did {done}, and reports {finished}"
    );
    Ok(())
}
