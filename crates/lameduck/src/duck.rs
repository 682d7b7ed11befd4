use std::{
    fmt,
    sync::{Arc, Mutex, atomic::Ordering},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    Builder, GateContext, HookOutput, Report, SetupError, ShutdownGate, Tracker,
    lifecycle::Lifecycle,
    lock,
    plan::{Gate, Hook, Plan},
    process::{self, Duties},
    settings::Settings,
};

/// A process's gates, hooks and time budget. See the [crate's example](crate).
#[must_use = "gates start only in `run`"]
pub struct Lameduck(Arc<Shared>);

/// Shared with the signal thread, which runs the shutdown itself if the user's set-up has stalled.
pub(crate) struct Shared {
    pub(crate) lifecycle: Lifecycle,
    /// Taken by whoever runs the lifecycle.
    pub(crate) plan: Mutex<Option<Plan>>,
}

impl Lameduck {
    /// The defaults, overridden by the environment. Signals are caught from here on.
    pub fn from_env() -> Result<Self, SetupError> {
        Self::builder().build()
    }

    /// Starts from what [`from_env`](Self::from_env) does: signals, watchdog and environment.
    pub fn builder() -> Builder {
        Builder::new(true)
    }

    /// Starts from no signals, no watchdog and no environment: for tests, and for a host that owns
    /// the process. Stop it with [`Tracker::shut_down`] or a [trigger](Builder::trigger).
    pub fn embedded() -> Builder {
        Builder::new(false)
    }

    pub(crate) fn new(
        settings: Settings,
        duties: Duties,
        trigger: Option<BoxFuture<'static, ()>>,
    ) -> Result<Self, SetupError> {
        let shared = Arc::new(Shared {
            lifecycle: Lifecycle::new(settings, duties.watchdog),
            plan: Mutex::new(Some(Plan { trigger, ..Plan::default() })),
        });
        process::watch(duties, &shared)?;
        Ok(Self(shared))
    }

    /// The tracker that every gate reports into.
    pub fn tracker(&self) -> Tracker {
        self.0.lifecycle.tracker.clone()
    }

    /// Adds a gate. Its name must be unique, and appears in logs, metrics and the report.
    pub fn add(&self, name: impl AsRef<str>, gate: impl ShutdownGate) -> GateOptions<'_> {
        let cx = GateContext::new(&self.0.lifecycle.tracker, name.as_ref());
        let gate = Gate { inner: Arc::new(gate), cx, after: Vec::new(), deadline: None };
        let mut index = 0;
        self.edit(|plan| {
            index = plan.gates.len();
            plan.gates.push(gate);
        });
        GateOptions { duck: self, index }
    }

    /// Runs `hook` after the drain and before the gates close, in order of registration: the place
    /// to flush a producer.
    pub fn on_flush<F>(&self, name: impl AsRef<str>, hook: F)
    where
        F: Future<Output: HookOutput> + Send + 'static,
    {
        self.edit(|plan| plan.flush_hooks.push(named("flush", name.as_ref(), hook)));
    }

    /// Runs `hook` after the gates have closed, in reverse order of registration: the place to
    /// close a pool.
    pub fn on_close<F>(&self, name: impl AsRef<str>, hook: F)
    where
        F: Future<Output: HookOutput> + Send + 'static,
    {
        self.edit(|plan| plan.close_hooks.push(named("close", name.as_ref(), hook)));
    }

    /// Runs `hook` last, after the summary is logged: the place to flush logs and telemetry.
    ///
    /// ```
    /// # let duck = lameduck::Lameduck::embedded().build()?;
    /// duck.on_report(async |report| println!("drained in {:?}", report.phases.drain));
    /// # anyhow::Ok(())
    /// ```
    pub fn on_report<F>(&self, hook: impl FnOnce(Report) -> F + Send + 'static)
    where
        F: Future<Output: HookOutput> + Send + 'static,
    {
        let hook = move |report| async move { hook(report).await.into_result() }.boxed();
        self.edit(|plan| plan.report_hooks.push(Box::new(hook)));
    }

    /// Starts the gates, waits for a reason to stop, drains and closes.
    ///
    /// Return the report from `main`: it becomes the exit code.
    pub async fn run(self) -> Report {
        let plan = lock(&self.0.plan).take();
        match plan {
            Some(plan) => self.0.lifecycle.run(plan).await,
            // The shutdown began during set-up. The signal thread runs it, and ends the process.
            None => std::future::pending().await,
        }
    }

    fn edit(&self, change: impl FnOnce(&mut Plan)) {
        if let Some(plan) = &mut *lock(&self.0.plan) {
            change(plan);
        }
    }
}

fn named<F>(kind: &str, name: &str, hook: F) -> Hook
where
    F: Future<Output: HookOutput> + Send + 'static,
{
    Hook { name: format!("{kind} {name}"), work: hook.map(HookOutput::into_result).boxed() }
}

impl fmt::Debug for Lameduck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lameduck").field("tracker", &self.tracker()).finish_non_exhaustive()
    }
}

/// When a gate that was just [added](Lameduck::add) is paused and given up on.
///
/// ```
/// # use lameduck::{Lameduck, ShutdownGate};
/// # use std::time::Duration;
/// # fn add(duck: &Lameduck, api: impl ShutdownGate, relay: impl ShutdownGate) {
/// duck.add("api", api).deadline(Duration::from_secs(15));
/// duck.add("relay", relay).after("api");
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct GateOptions<'a> {
    duck: &'a Lameduck,
    index: usize,
}

impl GateOptions<'_> {
    /// Pauses this gate only once the gate named `first` has drained, or when its deadline is about
    /// to expire. An unknown name or a cycle is refused before any gate starts.
    pub fn after(self, first: impl Into<String>) -> Self {
        self.duck.edit(|plan| {
            let gate = &mut plan.gates[self.index];
            gate.after.push(first.into());
            gate.cx.0.follows.store(true, Ordering::Relaxed);
        });
        self
    }

    /// Abandons this gate's work and closes it this long after the signal, if that is sooner than
    /// the drain timeout.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.duck.edit(|plan| plan.gates[self.index].deadline = Some(deadline));
        self
    }
}
