//! What the user registered, and whether it makes sense.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use crate::{BoxError, GateContext, Report, Role, gate::AnyGate, settings::expiring_after};

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) gates: Vec<Gate>,
    pub(crate) flush_hooks: Vec<Hook>,
    pub(crate) close_hooks: Vec<Hook>,
    pub(crate) report_hooks: Vec<ReportHook>,
    pub(crate) trigger: Option<BoxFuture<'static, ()>>,
}

#[derive(Clone)]
pub(crate) struct Gate {
    pub(crate) inner: Arc<dyn AnyGate>,
    pub(crate) cx: GateContext,
    pub(crate) after: Vec<String>,
    pub(crate) deadline: Option<Duration>,
}

pub(crate) struct Hook {
    pub(crate) name: String,
    pub(crate) work: Work,
}

pub(crate) type Work = BoxFuture<'static, Result<(), BoxError>>;
pub(crate) type ReportHook = Box<dyn FnOnce(Report) -> Work + Send>;

/// What a hook may return: `()`, or a `Result` whose error goes into the report.
pub trait HookOutput {
    /// The hook's result.
    fn into_result(self) -> Result<(), BoxError>;
}

impl HookOutput for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<T, E: Into<BoxError>> HookOutput for Result<T, E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map(drop).map_err(Into::into)
    }
}

/// Checks that `gate` has a name of its own, outlasts the notice if it is a server, and waits only
/// for gates that can drain before it.
pub(crate) fn check(gate: &Gate, gates: &[Gate], notice: Duration) -> Result<(), String> {
    if let Some(deadline) = gate.deadline
        && gate.inner.role() == Role::Server
        && notice >= expiring_after(deadline)
    {
        return Err(format!(
            "its deadline of {deadline:?} leaves no time to drain after the notice \
             (SHUTDOWN_NOTICE_MS) of {notice:?}"
        ));
    }

    let name = gate.cx.name();
    let named = |name| gates.iter().filter(move |other| other.cx.name() == name);
    if named(name).count() > 1 {
        return Err(format!("two gates are named {name:?}"));
    }
    if let Some(unknown) = gate.after.iter().find(|first| named(first).count() == 0) {
        return Err(format!("it is ordered after {unknown:?}, but no gate has that name"));
    }

    let mut earlier = vec![gate];
    let mut visited = 0;
    while let Some(&current) = earlier.get(visited) {
        visited += 1;
        for first in current.after.iter().flat_map(|first| named(first)) {
            if first.cx.name() == name {
                let last = current.cx.name();
                return Err(format!("the gate order has a cycle through {name:?} and {last:?}"));
            }
            if !earlier.iter().any(|seen| seen.cx.name() == first.cx.name()) {
                earlier.push(first);
            }
        }
    }
    Ok(())
}
