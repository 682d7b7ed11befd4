//! Stops under load. `SHOP_RESTARTS` sets the length of the rolling restart.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    time::Duration,
};

use anyhow::{Context, Result};
use drill::{Exit, Signal, patiently};
use futures_util::future::try_join_all;
use lameduck_postgres::sqlx;
use shop::orders::Order;

use crate::{
    books::UNCHARGED,
    callers::{Api, Call, Callers},
    deployment::Deployment,
    replica::{Balancers, Replica},
};

const CALLERS_PER_API: usize = 4;

#[derive(Default)]
struct Load {
    calls: Cell<u64>,
    accepted: RefCell<Vec<(Order, Call)>>,
    is_over: Cell<bool>,
}

impl Load {
    /// Ends with an error at the first call that fails.
    async fn run(&self, callers: Callers) -> Result<()> {
        let caller = async |api| {
            while !self.is_over.get() {
                let number = self.calls.replace(self.calls.get() + 1);
                let call = Call { number, api, cents: fastrand::i64(1..10_000) };
                let order = patiently("a reply", callers.place(call)).await?;
                self.accepted.borrow_mut().push((order.context(format!("{call:?}"))?, call));
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
            }
            Ok(())
        };
        let apis = [Api::Http, Api::Grpc].repeat(CALLERS_PER_API);
        try_join_all(apis.into_iter().map(caller)).await.map(drop)
    }
}

/// Replaces the oldest replica, which has all the callers' connections, again and again.
async fn roll(
    replicas: &mut VecDeque<Replica>,
    balancers: &Balancers,
    deployment: &Deployment,
) -> Result<Vec<Exit>> {
    let mut exits = Vec::new();
    for _ in 0..std::env::var("SHOP_RESTARTS").map_or(Ok(4), |count| count.parse())? {
        replicas.push_back(balancers.add_replica(deployment).await?);
        let oldest = replicas.pop_front().context("there are no replicas")?;
        oldest.instance.process.logs("charged").await?;
        exits.push(oldest.stop().await?);
    }
    Ok(exits)
}

#[tokio::test]
async fn a_rolling_restart_fails_no_call_and_keeps_exact_books() -> Result<()> {
    let (deployment, balancers) = (Deployment::new().await?, Balancers::start().await?);
    let (mut replicas, load) = (VecDeque::new(), Load::default());
    // One after the other, so that the balancers agree on which is the oldest.
    for _ in 0..2 {
        replicas.push_back(balancers.add_replica(&deployment).await?);
    }
    let rolling = async {
        let exits = roll(&mut replicas, &balancers, &deployment).await;
        load.is_over.set(true);
        exits
    };
    let (restarts, ()) = tokio::try_join!(rolling, load.run(balancers.callers()?))?;
    deployment.runs_out_of(UNCHARGED).await?;
    let survivors = try_join_all(replicas.into_iter().map(Replica::stop)).await?;

    let mut accepted = load.accepted.take();
    accepted.sort_by_key(|(order, _)| order.id);
    let orders = Vec::from_iter(accepted.iter().map(|(order, _)| order.clone()));
    assert_eq!(deployment.orders().await?, orders);
    let announced = accepted.iter().map(|(order, call)| (order.clone(), call.traceparent()));
    assert_eq!(deployment.announcements().await?, Vec::from_iter(announced));
    let cents: i64 = accepted.iter().map(|(_, call)| call.cents).sum();
    assert_eq!(deployment.charged_cents().await?, cents);
    assert_eq!(deployment.database.count("outbox WHERE published_at IS NULL").await?, 0);
    assert_eq!(deployment.delete_queues().await?, (0, 0));

    // The key would hide a repeated message from the total, but not from the log.
    let traced = accepted.iter().map(|(order, call)| (order.id, call.trace_id()));
    assert_eq!(charges_logged(restarts.iter().chain(&survivors))?, Vec::from_iter(traced));

    for (exit, gate) in restarts.iter().flat_map(|exit| [(exit, "http"), (exit, "grpc")]) {
        let finished = between(&exit.log, &format!("; {gate} finished "), " ")?;
        assert_ne!(finished, "0", "a restart proves little unless {gate} had calls");
    }
    let mut stops = Vec::from_iter(restarts.iter().map(Exit::took));
    stops.sort();
    println!("{} restarts, {} orders, {cents} cents", stops.len(), orders.len());
    println!("from SIGTERM to the exit: {stops:.0?}");
    Ok(())
}

#[tokio::test]
async fn the_last_replica_publishes_what_its_last_call_wrote() -> Result<()> {
    const UNTIL_A_CALL_WAITS: &str = "(SELECT) AS once WHERE NOT EXISTS (
        SELECT FROM pg_locks WHERE relation = 'idempotency_keys'::regclass AND NOT granted)";
    for api in [Api::Http, Api::Grpc] {
        let (deployment, balancers) = (Deployment::new().await?, Balancers::start().await?);
        let (mut replica, callers) =
            (balancers.add_replica(&deployment).await?, balancers.callers()?);
        let mut blocker = deployment.database.pool.begin().await?;
        sqlx::query("LOCK idempotency_keys").execute(&mut *blocker).await?;

        let stop = async {
            deployment.runs_out_of(UNTIL_A_CALL_WAITS).await?;
            replica.instance.process.signal(Signal::SIGTERM)?;
            // Long after the signal, when the other API has drained.
            replica.instance.process.logs("draining").await?;
            blocker.rollback().await?;
            replica.stop().await
        };
        let call = Call { number: 1, api, cents: 250 };
        let (order, _) = tokio::try_join!(callers.place(call), stop)?;
        assert_eq!(deployment.announcements().await?, [(order, call.traceparent())]);
        assert_eq!(deployment.delete_queues().await?, (1, 0), "the charge waits for a successor");
    }
    Ok(())
}

/// The order of each `charged` line, and the trace of the span that it was logged in.
fn charges_logged<'a>(exits: impl Iterator<Item = &'a Exit>) -> Result<Vec<(i64, String)>> {
    let mut charges = Vec::new();
    for line in exits.flat_map(|exit| exit.log.lines()) {
        if let Some((span, order)) = line.split_once("charged order=") {
            charges.push((order.parse()?, between(span, "charge{trace_id=\"", "\"")?.to_owned()));
        }
    }
    charges.sort();
    Ok(charges)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Result<&'a str> {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    Ok(found.with_context(|| format!("{start:?} is not in:\n{text}"))?.0)
}
