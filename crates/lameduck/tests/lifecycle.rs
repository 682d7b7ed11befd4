//! The lifecycle under paused time, so that every moment can be asserted exactly.

use std::{
    future::pending,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use lameduck::{BoxError, Cause, GateContext, Lameduck, Report, Role, ShutdownGate, ShuttingDown};
use tokio::time::{Instant, sleep};

const SIGNAL: u64 = 1_000;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Events, each with the milliseconds since the signal.
#[derive(Clone)]
struct Log(Instant, Arc<Mutex<Vec<String>>>);

impl Log {
    fn new() -> Self {
        Self(Instant::now() + ms(SIGNAL), Arc::default())
    }

    fn note(&self, event: &str) {
        self.1.lock().unwrap().push(format!("{event} @{}", self.0.elapsed().as_millis()));
    }

    fn hook(&self, event: &'static str) -> impl Future<Output = ()> + use<> {
        let log = self.clone();
        async move { log.note(event) }
    }

    fn events(&self) -> Vec<String> {
        self.1.lock().unwrap().clone()
    }

    fn gate(&self, name: &'static str, busy_after_pause: u64) -> Probe {
        let (log, busy) = (self.clone(), ms(busy_after_pause));
        Probe { log, name, busy, role: Role::Consumer, paused: OnceLock::new() }
    }
}

/// A gate with a count of its own.
struct Probe {
    log: Log,
    name: &'static str,
    role: Role,
    busy: Duration,
    paused: OnceLock<Instant>,
}

impl ShutdownGate for Probe {
    async fn pause(&self) -> Result<(), BoxError> {
        self.paused.get_or_init(Instant::now);
        self.log.note(&format!("pause {}", self.name));
        Ok(())
    }

    fn active_count(&self) -> usize {
        self.paused.get().is_some_and(|paused| paused.elapsed() < self.busy).into()
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.log.note(&format!("close {}", self.name));
        Ok(())
    }

    fn role(&self) -> Role {
        self.role
    }
}

/// A gate that only starts.
struct Starts<F>(F);

impl<F, Started> ShutdownGate for Starts<F>
where
    F: Fn(GateContext) -> Started + Send + Sync + 'static,
    Started: Future<Output = Result<(), BoxError>> + Send,
{
    async fn start(&self, cx: GateContext) -> Result<(), BoxError> {
        self.0(cx).await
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

fn duck(notice: u64) -> Lameduck {
    Lameduck::embedded().notice(ms(notice)).trigger(sleep(ms(SIGNAL))).build().unwrap()
}

#[track_caller]
fn assert_unclean(report: &Report, reason: &str) {
    assert_eq!(report.exit_code(), 1, "{report}");
    assert!(report.to_string().contains(reason), "{report}");
}

#[tokio::test(start_paused = true)]
async fn phases_and_hooks_run_in_order() {
    let (log, duck) = (Log::new(), duck(5_000));
    duck.add("queue", log.gate("queue", 100));
    duck.add("api", Probe { role: Role::Server, ..log.gate("api", 200) });
    duck.add("relay", log.gate("relay", 50)).after("api");
    duck.on_close("pool", log.hook("pool"));
    duck.on_close("cache", log.hook("cache"));
    duck.on_flush("producer", log.hook("flush"));
    let reported = log.hook("report");
    duck.on_report(|_| reported);

    let report = tokio::spawn(duck.run()).await.unwrap();
    let expected = [
        "pause queue @0",
        "pause api @5000",
        "pause relay @5200",
        "flush @5250",
        "close queue @5250",
        "close api @5250",
        "close relay @5250",
        "cache @5250",
        "pool @5250",
        "report @5250",
    ];
    assert_eq!(log.events(), expected);
    assert!(report.is_clean(), "{report}");
    assert_eq!(report.cause, Cause::Requested);
    assert_eq!((report.phases.notice, report.phases.drain), (ms(5_000), ms(250)));
    assert_eq!(report.gates[0].drained_after, Some(ms(100)));
}

#[tokio::test(start_paused = true)]
async fn an_idle_process_waits_for_nothing() {
    let (log, duck) = (Log::new(), duck(0));
    duck.add("queue", log.gate("queue", 0));
    assert!(duck.run().await.is_clean());
    assert_eq!(log.0.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn admitted_work_starts_children_while_unrelated_work_is_refused() {
    let (log, duck) = (Log::new(), duck(100));
    let tracker = duck.tracker();
    let guard = tracker.admit("order").unwrap();
    let audit = log.hook("audit");
    let order = tokio::spawn(async move {
        tracker.stopping().cancelled().await;
        assert!(!tracker.is_ready());
        assert!(tracker.admit("during the notice").is_ok());
        sleep(ms(200)).await;
        assert_eq!(tracker.admit("order").unwrap_err(), ShuttingDown);
        assert_eq!(tracker.spawn("a new label", async {}).unwrap_err(), ShuttingDown);
        guard.spawn(async {
            sleep(ms(300)).await;
            audit.await;
        });
        assert_eq!(tracker.active_count(), 2);
    });
    duck.on_close("pool", log.hook("pool"));

    assert!(duck.run().await.is_clean());
    order.await.unwrap();
    assert_eq!(log.events(), ["audit @500", "pool @500"]);
}

#[tokio::test(start_paused = true)]
async fn panics_and_cancellation_release_their_guards() {
    let duck = duck(0);
    let tracker = duck.tracker();
    assert!(tracker.spawn("panics", async { panic!("on purpose") }).unwrap().await.is_err());
    tracker.spawn("aborted", pending::<()>()).unwrap().abort();
    drop(tracker.track("dropped", pending::<()>()).unwrap());
    assert!(duck.run().await.is_clean());
}

#[tokio::test(start_paused = true)]
async fn the_deadline_warns_then_names_and_aborts() {
    let (log, duck) = (Log::new(), duck(0));
    let (expiring, warned) = (duck.tracker().expiring(), log.hook("expiring"));
    let export = duck.tracker().spawn("export", async move {
        expiring.cancelled().await;
        warned.await;
        pending::<()>().await;
    });
    duck.add("stuck", log.gate("stuck", 60_000));
    duck.add("relay", log.gate("relay", 10)).after("stuck");

    let report = duck.run().await;
    assert!(export.unwrap().await.unwrap_err().is_cancelled());
    assert_unclean(&report, "export: missed the deadline with 1 unfinished");
    assert_unclean(&report, "stuck: missed the deadline with 1 unfinished");
    assert_eq!(report.gates[1].drained_after, Some(ms(23_010)));
    for event in ["expiring @23000", "pause relay @23000", "close stuck @25000"] {
        assert!(log.events().contains(&event.to_owned()), "{:?}", log.events());
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_with_its_own_deadline_is_closed_early() {
    let (log, duck) = (Log::new(), duck(0));
    duck.add("brief", log.gate("brief", 60_000)).deadline(ms(400));
    duck.add("slow", log.gate("slow", 900));
    assert_unclean(&duck.run().await, "brief: missed the deadline");
    assert_eq!(log.events()[2..], ["close brief @400", "close brief @900", "close slow @900"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_fails_panics_or_hangs_does_not_skip_the_rest() {
    let (log, duck) = (Log::new(), duck(0));
    duck.on_close("pool", log.hook("pool"));
    duck.on_close("fails", async { Err::<(), _>("no route") });
    duck.on_close("panics", async { assert_eq!(1, 2, "on purpose") });
    duck.on_close("hangs too", pending::<()>());
    duck.on_flush("hangs", pending::<()>());

    let report = duck.run().await;
    for reason in ["flush hangs: timed out", "close fails: no route", "close panics: panicked"] {
        assert_unclean(&report, reason);
    }
    assert_eq!(log.events().len(), 1);
    assert!(log.0.elapsed() < ms(3_000));
}

#[tokio::test(start_paused = true)]
async fn an_owner_holds_the_exit_but_not_the_drain() {
    let (log, duck) = (Log::new(), duck(0));
    duck.add("queue", log.gate("queue", 100));
    duck.on_close("pool", log.hook("pool"));
    let (tracker, saved) = (duck.tracker(), log.hook("saved"));
    let hold = tracker.hold_exit("cache").unwrap();
    tokio::spawn(async move {
        tracker.drained().await;
        sleep(ms(50)).await;
        saved.await;
        drop(hold);
    });
    assert!(duck.run().await.is_clean());
    assert_eq!(log.events()[2..], ["saved @150", "pool @150"]);
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_ends_unasked_drains_the_others() {
    let (log, duck) = (Log::new(), Lameduck::embedded().build().unwrap());
    duck.add("queue", log.gate("queue", 100));
    let ends = async |cx: GateContext| {
        cx.supervise(async {
            sleep(ms(SIGNAL)).await;
            Ok(())
        })
        .detach();
        Ok(())
    };
    duck.add("poller", Starts(ends));

    let report = duck.run().await;
    assert_eq!(report.cause, Cause::GateFailed("poller".into()));
    assert_unclean(&report, "poller: it ended without being asked to");
    assert_eq!(log.events(), ["pause queue @0", "close queue @100"]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_start_is_never_ready_and_stops_without_a_notice() {
    let (log, duck) = (Log::new(), duck(5_000));
    let tracker = duck.tracker();
    duck.add("stalled", Starts(|_| pending()));
    duck.add("api", Probe { role: Role::Server, ..log.gate("api", 0) });
    assert!(duck.run().await.is_clean());
    assert_eq!(tracker.started().await, Err(ShuttingDown));
    assert_eq!(log.events(), ["pause api @0", "close api @0"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_gate_order_is_refused_before_anything_starts() {
    for (gates, reason) in [
        (&[("a", "b"), ("b", "c"), ("c", "a")][..], "cycle"),
        (&[("a", "b"), ("b", "b")], "cycle"),
        (&[("a", "typo")], "\"typo\", but no gate has that name"),
        (&[("a", "a"), ("a", "a")], "two gates are named \"a\""),
    ] {
        let (began, duck) = (Instant::now(), duck(0));
        for (name, first) in gates {
            duck.add(name, Starts(async |_| Err("it started".into()))).after(*first);
        }
        assert_unclean(&duck.run().await, reason);
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}

#[test]
fn a_guard_that_outlives_its_tracker_counts_nowhere_else() {
    let new_tracker = || Lameduck::embedded().build().unwrap().tracker();
    let survivor = new_tracker().admit("old").unwrap();
    for _ in 0..10 {
        let label = new_tracker().label("new");
        let _child = survivor.child();
        assert_eq!(label.active_count(), 0);
    }
}
