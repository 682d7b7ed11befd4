use async_nats::jetstream::consumer::{AckPolicy, pull::Config, push};
use drill::rigs::nats::Stream as Rigged;
use lameduck_nats::{Context, JetStream, JetStreamMessage};
use tokio::sync::mpsc;

use super::*;

const LEASE: Duration = Duration::from_secs(1);

async fn rig(round_trip: Option<Duration>) -> Result<Rigged> {
    Rigged::new(Rigged::patient(), round_trip).await
}

async fn with_max_deliver(max_deliver: i64, round_trip: Option<Duration>) -> Result<Rigged> {
    Rigged::new(Config { max_deliver, ..Rigged::patient() }, round_trip).await
}

fn source(rig: &Rigged) -> JetStream {
    JetStream::connect(&rig.route.url, &rig.name, GROUP)
}

async fn finish_during_the_drain(_: JetStreamMessage, cx: Context) -> Result<()> {
    cx.stopping().cancelled().await;
    Ok(())
}

#[tokio::test]
async fn it_conforms_whether_it_cancels_its_pulls_or_waits_them_out() -> Result<()> {
    let far_away: fn(&Rigged) -> JetStream = |rig| source(rig).api_prefix("$JS.API");
    for (source, max_deliver) in [(source as fn(&Rigged) -> JetStream, -1), (far_away, 3)] {
        let adapter = Adapter { source, id: |job| id_in(job.body()), redelivers: true };
        adapter.conforms(async || with_max_deliver(max_deliver, Some(ROUND_TRIP)).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn restarts_lose_and_repeat_nothing_even_with_one_delivery_each() -> Result<()> {
    promises::restarts_are_perfect(rig).await?;
    promises::restarts_are_perfect(async |delay| with_max_deliver(1, delay).await).await
}

#[tokio::test]
async fn kills_and_missed_deadlines_lose_nothing() -> Result<()> {
    let config = || Config { ack_wait: LEASE, ..Default::default() };
    assert_cut_work_is_not_lost(async || Rigged::new(config(), None).await).await
}

#[tokio::test]
async fn a_long_handler_runs_once() -> Result<()> {
    let rig = Rigged::new(Config { ack_wait: LEASE, ..Default::default() }, None).await?;
    promises::a_long_handler_runs_once(&rig, LEASE).await
}

#[tokio::test]
async fn failing_jobs_are_kept_and_hold_up_nothing() -> Result<()> {
    promises::failing_jobs_are_kept_and_hold_up_nothing(&rig(None).await?, 4).await
}

#[tokio::test]
async fn an_outage_does_not_hold_the_exit() -> Result<()> {
    let proxied = async || rig(PROXIED).await;
    promises::an_outage_does_not_hold_the_exit(proxied, |rig| rig.route.proxy(), "disconnected")
        .await
}

#[tokio::test]
async fn an_idle_worker_does_not_wait_out_its_pull() -> Result<()> {
    let (rig, ledger) = (rig(None).await?, Ledger::new()?);
    let idle = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 4))).await?;
    while rig.consumer.get_info().await?.num_waiting == 0 {}
    assert_exit(&idle.terminate().await?, 0, "clean stop");
    Ok(())
}

#[tokio::test]
async fn a_message_given_back_does_not_come_straight_back() -> Result<()> {
    let rig = rig(Some(ROUND_TRIP)).await?;
    rig.publish(&jobs([0; 5])).await?;
    // It waits out its pulls, and one is open, since the prefetch is not full.
    let consumer = Consumer::new(source(&rig).api_prefix("$JS.API")).concurrency(1).prefetch(50);
    let service = Service::start(consumer.handle(finish_during_the_drain)).await?;
    service.holds(5).await?;
    assert_eq!(service.stop().await?.gates[0].summary.returned, 4);
    assert_eq!(rig.consumer.get_info().await?.delivered.consumer_sequence, 5);
    Ok(())
}

#[tokio::test]
async fn what_is_on_the_wire_at_the_deadline_is_not_stranded() -> Result<()> {
    let rig = rig(Some(20 * ROUND_TRIP)).await?;
    let hasty = lameduck::Lameduck::embedded().drain_timeout(Duration::from_millis(1)).build()?;
    let gate = || Consumer::new(source(&rig)).handle(finish_during_the_drain);
    let service = Service::start_with(hasty, gate()).await?;
    while rig.consumer.get_info().await?.num_waiting == 0 {}
    rig.publish(&jobs([0; 5])).await?;
    service.tracker.shut_down();
    let finished = service.report().await?.gates[0].summary.finished;
    Service::start(gate()).await?.holds(5 - finished as usize).await
}

#[tokio::test]
async fn a_last_delivery_that_the_deadline_cuts_is_reported_lost() -> Result<()> {
    let (rig, ledger) = (with_max_deliver(1, None).await?, Ledger::new()?);
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 4))).await?;
    rig.publish(&jobs([30_000])).await?;
    ledger.awaits(1, |_| true).await?;
    let exit = process.terminate().await?;
    assert_exit(&exit, 1, &format!("1 unfinished: message 1 of \"{}\" (age ", rig.name));
    assert_exit(&exit, 1, "lost 1 ");
    Ok(())
}

#[tokio::test]
async fn an_ack_that_a_lost_connection_swallowed_is_sent_again_and_pulling_goes_on() -> Result<()> {
    let (rig, ledger) = (rig(PROXIED).await?, Ledger::new()?);
    let (process, proxy) =
        (Process::start(&mut worker(&ledger, &rig, 4)).await?, rig.route.proxy()?);
    rig.publish(&jobs([300])).await?;
    ledger.awaits(1, |_| true).await?;
    proxy.freeze(true);
    ledger.awaits(1, |entry| entry.done).await?;
    proxy.cut();
    proxy.freeze(false);
    while rig.leftovers().await?.waiting > 0 {
        process.logs("event: connected").await?;
    }
    rig.publish(&["1 0".into()]).await?;
    ledger.awaits(2, |entry| entry.done).await?;
    assert_exit(&process.terminate().await?, 0, "finished 2 and returned 0");
    Ok(())
}

#[tokio::test]
async fn a_stream_of_deliveries_gives_verdicts_within_the_consumers_limits() -> Result<()> {
    let limits = Config { max_batch: 2, max_expires: LEASE / 5, ..Rigged::patient() };
    let rig = Rigged::new(limits, None).await?;
    rig.publish(&jobs([0; 9])).await?;
    let source = JetStream::on_client(rig.context.client(), &rig.name, GROUP);
    let (gate, mut deliveries) = Consumer::new(source).stream();
    let (seen, mut sightings) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(job) = deliveries.next().await {
            let sighting = (id_in(job.body()), job.info().unwrap().delivered);
            job.settle(anyhow::Ok(match sighting {
                (0, 1) => Verdict::Requeue,
                (1, _) => Verdict::DeadLetter,
                _ => Verdict::Ack,
            }));
            seen.send(sighting).unwrap();
        }
    });
    let (service, mut all) = (Service::start(gate).await?, Vec::new());
    while all.len() < 10 {
        drill::patiently("a delivery", sightings.recv_many(&mut all, 10)).await?;
    }
    assert_eq!(service.stop().await?.gates[0].summary.finished, 9);
    assert!(all.contains(&(0, 2)) && rig.leftovers().await?.waiting == 0, "{all:?}");
    Ok(())
}

#[tokio::test]
async fn a_deleted_stream_fails_the_gate_and_confirms_no_ack() -> Result<()> {
    for in_hand in [0, 1] {
        let rig = rig(None).await?;
        rig.publish(&jobs(vec![0; in_hand])).await?;
        let consumer = Consumer::new(source(&rig)).concurrency(1).prefetch(1);
        let service = Service::start(consumer.handle(finish_during_the_drain)).await?;
        service.holds(in_hand).await?;
        rig.context.delete_stream(&rig.name).await?;
        if in_hand > 0 {
            service.tracker.shut_down();
        }
        let report = service.report().await?;
        assert!(report.to_string().contains("stream not found"), "{report}");
        assert_eq!((report.is_clean(), report.gates[0].summary.finished), (false, 0));
    }
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_named_and_the_password_is_not() -> Result<()> {
    let rig =
        Rigged::new(Config { ack_policy: AckPolicy::All, ..Default::default() }, None).await?;
    let (url, name) = (rig.route.url.as_str(), rig.name.as_str());
    let durable_name = Some("pushed".into());
    let pushed = push::Config { durable_name, deliver_subject: "out".into(), ..Default::default() };
    rig.context.create_consumer_on_stream(pushed, name).await?;
    let cases = [
        [url, name, GROUP, "ack_policy is All"],
        [url, name, "pushed", "pull consumer cannot have delivery subject"],
        [url, name, "missing", "consumer not found"],
        [url, "missing", GROUP, "stream not found"],
        [url, name, "a.b", "invalid consumer name"],
        [&as_user(url, "responder"), name, GROUP, "Permissions Violation"],
    ];
    promises::bad_settings_are_named("jetstream", &cases).await
}
