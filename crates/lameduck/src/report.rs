use std::{
    fmt,
    io::{self, Write},
    process::{ExitCode, Termination},
    time::Duration,
};

use crate::{Summary, Unfinished};

/// How many pieces of work one line names. The report's fields have them all.
const NAMED_PER_LINE: usize = 20;

/// How a shutdown went.
///
/// Returned from `main`, it exits 0 after a [clean](Self::is_clean) stop. Otherwise it prints
/// itself to standard error and exits 1.
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let duck = lameduck::Lameduck::embedded().trigger(async {}).build()?;
/// duck.on_close("pool", async { Err::<(), _>("still in use") });
///
/// let report = duck.run().await;
/// assert_eq!(report.exit_code(), 1);
/// assert!(report.to_string().contains("close pool: still in use"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What began the shutdown.
    pub cause: Cause,
    /// How long each phase took.
    pub phases: Phases,
    /// Each gate, in the order they were added.
    pub gates: Vec<GateReport>,
    /// Tracked work outside the gates that the deadline cut: its label, and how many pieces.
    pub abandoned: Vec<(String, usize)>,
    /// The steps of the close phase, in order.
    pub steps: Vec<Step>,
}

/// What began a shutdown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// SIGTERM.
    Terminate,
    /// SIGINT, or Ctrl-C.
    Interrupt,
    /// A [trigger](crate::Builder::trigger), or [`Tracker::shut_down`](crate::Tracker::shut_down).
    Requested,
    /// The gate of this name failed, or ended unasked.
    GateFailed(String),
}

/// How long each phase took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Phases {
    /// Until every gate had started.
    pub start: Duration,
    /// From then until the shutdown began.
    pub run: Duration,
    /// From then until servers were paused.
    pub notice: Duration,
    /// From then until nothing was owed, or the deadline.
    pub drain: Duration,
    /// Closing gates and running hooks.
    pub close: Duration,
}

/// How one gate stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GateReport {
    /// The name it was added under.
    pub name: String,
    /// How long after the signal it owed nothing, or `None` if it missed its deadline.
    pub drained_after: Option<Duration>,
    /// How many pieces of work the deadline cut. [`Summary::unfinished`] names those it can.
    pub abandoned: usize,
    /// What became of its work.
    pub summary: Summary,
    /// Its first failure.
    pub error: Option<String>,
}

/// One step of the close phase: a hook, or the closing of a gate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// Such as `flush producer`, `gate orders` or `close postgres`.
    pub name: String,
    /// How long it ran.
    pub duration: Duration,
    /// Why it failed, or that it ran out of time.
    pub error: Option<String>,
}

impl Report {
    /// Whether nothing failed, was abandoned or was lost.
    pub fn is_clean(&self) -> bool {
        self.problems().next().is_none()
    }

    /// 0 for a clean stop, and otherwise 1.
    pub fn exit_code(&self) -> u8 {
        u8::from(!self.is_clean())
    }

    fn problems(&self) -> impl Iterator<Item = String> {
        let tracked = self.abandoned.iter().map(|(label, count)| {
            format!("{label}: missed the deadline with {}", owed(*count, &[]))
        });
        let steps = self.steps.iter();
        let failed = steps.filter_map(|s| Some(format!("{}: {}", s.name, s.error.as_ref()?)));
        self.gates.iter().flat_map(GateReport::problems).chain(tracked).chain(failed)
    }
}

impl GateReport {
    fn problems(&self) -> impl Iterator<Item = String> {
        let Summary { lost, unfinished, .. } = &self.summary;
        let missed = || format!("missed the deadline with {}", owed(self.abandoned, unfinished));
        let problems = [
            self.error.clone(),
            self.drained_after.is_none().then(missed),
            (*lost > 0).then(|| format!("lost {lost} that cannot be delivered again")),
        ];
        problems.into_iter().flatten().map(|problem| format!("{}: {problem}", self.name))
    }
}

/// Such as `2 unfinished: delivery 7 (age 3.1s), delivery 9 (age 2.0s)`.
pub(crate) fn owed(count: usize, named: &[Unfinished]) -> String {
    let names: Vec<_> = named.iter().take(NAMED_PER_LINE).map(ToString::to_string).collect();
    match (count, names.len()) {
        (0, 0) => "its transport still busy".to_owned(),
        (_, 0) => format!("{count} unfinished"),
        (_, shown) if shown < count => format!("{count} unfinished: {}, ...", names.join(", ")),
        (_, shown) => format!("{shown} unfinished: {}", names.join(", ")),
    }
}

/// One line.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Phases { notice, drain, close, .. } = self.phases;
        let verdict = if self.is_clean() { "clean" } else { "unclean" };
        write!(f, "{verdict} stop after {}", self.cause)?;
        write!(f, " (notice {notice:.1?}, drain {drain:.1?}, close {close:.1?})")?;
        self.problems().try_for_each(|problem| write!(f, "; {problem}"))?;
        self.gates.iter().try_for_each(|GateReport { name, summary, .. }| {
            write!(f, "; {name} finished {} and returned {}", summary.finished, summary.returned)
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminate => f.write_str("SIGTERM"),
            Self::Interrupt => f.write_str("SIGINT"),
            Self::Requested => f.write_str("a request"),
            Self::GateFailed(gate) => write!(f, "a failure of {gate}"),
        }
    }
}

impl Termination for Report {
    fn report(self) -> ExitCode {
        if !self.is_clean() {
            // There may be no `tracing` subscriber, and a closed pipe must not change the code.
            let _ = writeln!(io::stderr(), "lameduck: {self}");
        }
        self.exit_code().into()
    }
}
