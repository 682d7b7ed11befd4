//! What every consumer adapter promises: the conformance suite, and what needs real processes.

use std::{ops::Range, time::Duration};

use drill::{Drill, Ledger, Load, Process, Proxy, Rig};
use lameduck::{BoxError, ShutdownGate};
use lameduck_consumer::Source;
use lameduck_test::conformance::{self, Fixture, Work};

use crate::support::*;

/// How an adapter consumes from a rig.
pub struct Adapter<R, S: Source> {
    pub source: fn(&R) -> S,
    pub id: fn(&S::Message) -> u64,
    pub redelivers: bool,
}

struct Rigged<'a, R, S: Source>(R, &'a Adapter<R, S>);

impl<R: Rig, S: Source> Adapter<R, S> {
    pub async fn conforms(&self, rig: impl AsyncFn() -> Result<R>) -> Result<()> {
        Ok(conformance::check(async || rig().await.map(|rig| Rigged(rig, self))).await?)
    }
}

impl<R: Rig, S: Source> Fixture for Rigged<'_, R, S> {
    fn gate(&self, work: Work) -> impl ShutdownGate {
        work.consume((self.1.source)(&self.0), self.1.id)
    }

    async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError> {
        Ok(self.0.publish(&Vec::from_iter(ids.map(|id| format!("{id} 0")))).await?)
    }

    async fn leftovers(&self) -> Result<u64, BoxError> {
        let left = self.0.leftovers().await?;
        Ok(left.waiting + left.dead_lettered)
    }

    fn redelivers(&self) -> bool {
        self.1.redelivers
    }
}

/// The ID of a job.
pub fn id_in(job: &[u8]) -> u64 {
    str::from_utf8(job).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// Small drills under a backlog and under steady load, one of them through a slow proxy.
pub async fn restarts_are_perfect<R: Rig>(
    rig: impl AsyncFn(Option<Duration>) -> Result<R>,
) -> Result<()> {
    let roll = async |load, delay| {
        Drill { load, ..drill(4) }.run(&rig(delay).await?, |_| ()).await?.ensure_perfect()
    };
    tokio::try_join!(roll(Load::Backlog, None), roll(Load::Steady, Some(ROUND_TRIP))).map(drop)
}

pub async fn a_frozen_broker_does_not_hold_the_exit(rig: &impl Rig, proxy: &Proxy) -> Result<()> {
    let ledger = Ledger::new()?;
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, rig, 4))).await?;
    rig.publish(&jobs([200])).await?;
    ledger.awaits(1, |_| true).await?;
    proxy.freeze(true);
    let exit = process.terminate().await.inspect(assert_within_short_budget)?;
    assert_exit(&exit, 1, &format!("{}: missed the deadline", rig.arguments()[0]));
    Ok(())
}

/// `outage` is what the worker logs once it has noticed that the broker is gone.
pub async fn a_signal_ends_a_stalled_dial_or_a_redial_cleanly(
    rig: &impl Rig,
    proxy: &Proxy,
    outage: &str,
) -> Result<()> {
    let ledger = Ledger::new()?;
    let mut command = worker(&ledger, rig, 4);

    proxy.freeze(true);
    let dialling = Process::spawn(on_a_short_budget(&mut command))?;
    until("the worker to dial", || proxy.accepted() > 0).await?;
    assert_exit(&dialling.terminate().await?, 0, "clean stop");

    proxy.freeze(false);
    let redialling = Process::start(&mut command).await?;
    proxy.set_down(true);
    redialling.logs(outage).await?;
    assert_exit(&redialling.terminate().await?, 0, "clean stop");
    Ok(())
}

pub async fn failing_jobs_are_kept_and_hold_up_nothing(
    rig: &impl Rig,
    concurrency: usize,
) -> Result<()> {
    let (ledger, bad) = (Ledger::new()?, ["0 fail", "0 panic"].repeat(15));
    rig.publish(&jobs(bad.into_iter().chain(["0"; 50]))).await?;
    let process = Process::start(&mut worker(&ledger, rig, concurrency)).await?;
    ledger.awaits(50, |entry| entry.done).await?;
    ledger.awaits(2, |entry| entry.id == 29).await?;
    assert_exit(&process.terminate().await?, 0, "the job asked to panic");
    let left = rig.leftovers().await?;
    assert_eq!((left.waiting, left.dead_lettered), (30, 0));
    Ok(())
}

/// A job three times as long as the lease, beside an idle peer, with most of it in the drain.
pub async fn a_long_handler_runs_once(rig: &impl Rig, lease: Duration) -> Result<()> {
    let ledger = Ledger::new()?;
    let busy = Process::start(&mut worker(&ledger, rig, 4)).await?;
    rig.publish(&jobs([3 * lease.as_millis()])).await?;
    ledger.awaits(1, |_| true).await?;
    let peer = Process::start(&mut worker(&ledger, rig, 4)).await?;
    assert_exit(&busy.terminate().await?, 0, "finished 1 and");
    assert_exit(&peer.terminate().await?, 0, "finished 0 and returned 0");
    assert_eq!((ledger.entries()?.len(), rig.leftovers().await?.waiting), (2, 0));
    Ok(())
}

/// For a broker that cannot redeliver.
pub async fn what_the_deadline_cuts_is_reported_lost(rig: &impl Rig) -> Result<()> {
    let ledger = Ledger::new()?;
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, rig, 2))).await?;
    rig.publish(&jobs([0].into_iter().chain([30_000; 300]))).await?;
    ledger.awaits(4, |_| true).await?;
    let exit = process.terminate().await?;
    assert_exit(&exit, 1, "lost 300 that cannot be delivered again");
    assert_exit(&exit, 1, "finished 1 and returned 0");
    Ok(())
}

/// Each URL, source and group must stop a worker with its cause, and without the password.
pub async fn bad_settings_are_named(transport: &str, cases: &[[&str; 4]]) -> Result<()> {
    for [url, source, group, cause] in cases {
        let mut arguments = drill::rigs::arguments(transport, url, source);
        arguments.extend(["--group", group].map(String::from));
        let exit = refusal(&arguments, 1).await?;
        assert_exit(&exit, 1, cause);
        assert!(!exit.log.contains("s3cret"), "{}", exit.log);
    }
    Ok(())
}

/// `url` with a user, whose password is `s3cret`.
pub fn as_user(url: &str, user: &str) -> String {
    let mut url = url::Url::parse(url).unwrap();
    url.set_username(user).and(url.set_password(Some("s3cret"))).unwrap();
    url.into()
}

/// A broker that is frozen, and then one that is gone, for which the worker logs `redialling`.
pub async fn an_outage_does_not_hold_the_exit<R: Rig>(
    rig: impl AsyncFn() -> Result<R>,
    proxy: fn(&R) -> Result<&Proxy>,
    redialling: &str,
) -> Result<()> {
    let (frozen, gone) = (rig().await?, rig().await?);
    a_frozen_broker_does_not_hold_the_exit(&frozen, proxy(&frozen)?).await?;
    a_signal_ends_a_stalled_dial_or_a_redial_cleanly(&gone, proxy(&gone)?, redialling).await
}
