use super::*;

#[tokio::test(start_paused = true)]
async fn errors_panics_and_timeouts_are_retried_and_hold_up_nothing() {
    let broker = Broker::with(100, Handback::Free);
    let consumer = Consumer::new(broker.clone()).concurrency(1).timeout(ms(1)).handle(
        async |job, cx| match (job.id, cx.attempt()) {
            (0..50, 1..4) => anyhow::bail!("the database is down"),
            (50, 1) => panic!("on purpose"),
            (51, 1) => nap(60_000).await,
            _ => Ok(()),
        },
    );
    assert!(run(5_000, consumer).await.is_clean());
    let acks = broker.events("Ack");
    assert_eq!(acks.len(), 100);
    assert_eq!(acks[47], "99 @1", "the healthy messages came before any retry");
    assert_eq!(broker.state().events.len(), 100 + ["open", "release", "close"].len());
}

#[tokio::test(start_paused = true)]
async fn an_outage_takes_a_bounded_number_of_messages_and_drops_none() {
    let broker = Broker::with(1_000, Handback::Free);
    let consumer = Consumer::new(broker.clone()).handle(async |_, _| Err::<(), _>("down"));
    let summary = run(60_000, consumer).await.gates.remove(0).summary;
    assert_eq!((summary.finished, summary.returned), (0, 24 + 256));
    assert_eq!(broker.events("release"), ["@60000"], "the shutdown interrupts the backoff");
}

#[tokio::test(start_paused = true)]
async fn only_a_verdict_or_an_attempt_limit_rejects() {
    let broker = Broker::with(3, Handback::Free);
    let consumer = Consumer::new(broker.clone()).max_attempts(3).state(broker.clone());
    let consumer = consumer.handle(async |job, cx| match job.id {
        0 => Ok(Verdict::Requeue),
        1 => Ok(Verdict::DeadLetter),
        _ => {
            cx.state().note("try");
            Err("never")
        }
    });
    run(5_000, consumer).await;
    assert_eq!(broker.events("Requeue"), ["0 @0"]);
    assert_eq!((broker.events("DeadLetter").len(), broker.events("try").len()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn one_bad_message_in_a_batch_takes_no_other_with_it() {
    let broker = Broker::with(4, Handback::Free);
    let consumer = Consumer::new(broker.clone()).max_attempts(1);
    let consumer = consumer.handle_batches(4, ms(10), async |jobs, _| {
        if jobs.iter().any(|job| job.id == 2) { Err("bad row") } else { Ok(()) }
    });
    run(5_000, consumer).await;
    assert_eq!(broker.events("Ack").len(), 3);
    assert_eq!(broker.events("DeadLetter 2").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lost_session_is_redialled_and_its_acks_are_discarded() {
    let broker = Broker::with(1, Handback::Free);
    let cut = async {
        nap(10).await.unwrap();
        broker.change(|state| state.fault = Some("connection reset".into()));
    };
    let (report, ()) =
        tokio::join!(run(1_000, Consumer::new(broker.clone()).handle(|_, _| nap(500))), cut);
    assert!(report.is_clean(), "{report}");
    assert_eq!((broker.events("open").len(), broker.events("Ack").len()), (2, 0));
    assert_eq!(report.gates[0].summary.returned, 1);
}

#[tokio::test(start_paused = true)]
async fn the_shutdown_ends_a_redial_at_once() {
    let broker = Broker::with(1, Handback::Free);
    broker.state().refuses_connections = true;
    let report = run(60_000, Consumer::new(broker.clone()).handle(|_, _| nap(1))).await;
    assert!(report.is_clean() && report.phases.drain.is_zero(), "{report}");
    assert!(broker.state().events.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_or_a_dropped_stream_fails_the_gate() {
    let broker = Broker::with(0, Handback::Free);
    broker.state().fault = Some(SourceError::fatal("no such queue"));
    assert_unclean(&run(9, Consumer::new(broker).handle(|_, _| nap(1))).await, "no such queue");

    let broker = Broker::with(2, Handback::Free);
    let (gate, mut jobs) = Consumer::new(broker.clone()).stream();
    tokio::spawn(async move { jobs.next().await.unwrap().ack() });
    assert_unclean(&run(9, gate).await, "its stream was dropped");
    assert_eq!(broker.state().events[1..3], ["Ack 0 @0", "GiveBack 1 @0"]);
}
