use std::sync::Barrier;

use super::*;

#[tokio::test(start_paused = true)]
async fn concurrency_and_intake_are_bounded_whatever_the_backlog() {
    let broker = Broker::with(10_000, Handback::Free);
    let duck = duck(250);
    let tracker = duck.tracker();
    duck.add("jobs", Consumer::new(broker.clone()).concurrency(100).handle(|_, _| nap(100)));
    let observed = tokio::spawn(async move { nap(50).await.map(|()| tracker.active_count()) });

    let summary = duck.run().await.gates.remove(0).summary;
    assert_eq!(observed.await.unwrap().unwrap(), 150);
    assert_eq!((summary.finished, summary.returned), (300, 50));
    assert_eq!(broker.state().waiting.len(), 10_000 - 350);
}

#[tokio::test(start_paused = true)]
async fn an_ack_does_not_wait_for_a_slower_message() {
    let broker = Broker::with(3, Handback::Free);
    let consumer = Consumer::new(broker.clone()).handle(|job, _| nap(300 - 100 * job.id));
    run(1_000, consumer).await;
    assert_eq!(broker.events("Ack"), ["2 @100", "1 @200", "0 @300"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_runs_in_order_beside_other_keys() {
    let broker = Broker::with(5, Handback::Free);
    let consumer = Consumer::new(broker.clone()).order_by_key(|job| {
        assert_ne!(job.id, 4, "a key function that panics on purpose");
        job.id % 2
    });
    run(1_000, consumer.handle(|job, _| nap(100 + job.id))).await;
    assert_eq!(broker.events("Ack"), ["0 @100", "1 @101", "4 @104", "2 @202", "3 @204"]);
}

#[tokio::test(start_paused = true)]
async fn batches_go_when_full_when_old_and_at_the_shutdown() {
    let broker = Broker::with(5, Handback::Free);
    let consumer = Consumer::new(broker.clone()).in_order().state(broker.clone());
    let consumer = consumer.handle_batches(3, ms(100), async |jobs, cx| {
        cx.state().note(format_args!("batch {:?}", jobs.iter().map(|j| j.id).collect::<Vec<_>>()));
        anyhow::Ok(())
    });
    let late = async {
        nap(480).await.unwrap();
        broker.change(|state| state.waiting.push_back(Job { id: 5, handback: Handback::Free }));
    };
    tokio::join!(run(500, consumer), late);
    assert_eq!(broker.events("batch"), ["[0, 1, 2] @0", "[3, 4] @100", "[5] @500"]);
}

#[tokio::test(start_paused = true)]
async fn leases_are_renewed_until_the_message_is_settled() {
    let broker = Broker::with(2, Handback::Free);
    broker.state().lease = Some(ms(100));
    run(10, Consumer::new(broker.clone()).handle(|job, _| nap(150 + 200 * job.id))).await;
    assert_eq!(broker.events("renew"), ["2 @100", "1 @200", "1 @300"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_yields_a_dropped_delivery_again_and_ends_at_the_shutdown() {
    let broker = Broker::with(2, Handback::Free);
    let (gate, mut jobs) = Consumer::new(broker.clone()).stream();
    let own_loop = async {
        let mut seen = Vec::new();
        while let Some(job) = jobs.next().await {
            seen.push((job.id, job.context().attempt()));
            if seen.len() > 1 {
                job.ack();
            }
        }
        seen
    };
    let (report, seen) = tokio::join!(run(1_000, gate), own_loop);
    assert!(report.is_clean(), "{report}");
    assert_eq!(seen, [(0, 1), (1, 1), (0, 2)]);
    assert_eq!(broker.events("Ack").len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handlers_that_block_their_threads_still_run_side_by_side() {
    let duck = Lameduck::embedded().build().unwrap();
    let consumer = Consumer::new(Broker::with(2, Handback::Free));
    let consumer = consumer.state((Barrier::new(2), duck.tracker())).handle(async |_, cx| {
        let (both_running, tracker) = cx.state();
        both_running.wait();
        tracker.shut_down();
        anyhow::Ok(())
    });
    duck.add("jobs", consumer);
    assert_eq!(duck.run().await.gates[0].summary.finished, 2);
}

#[tokio::test(start_paused = true)]
async fn settings_out_of_range_are_refused_by_name() {
    let new = || Consumer::new(Broker::with(1, Handback::Free));
    for (consumer, reason) in [
        (new().concurrency(0), "concurrency is 0, but must be at least 1"),
        (new().concurrency(usize::MAX), "concurrency"),
        (new().prefetch(0), "prefetch is 0"),
        (new().max_attempts(0), "max_attempts is 0"),
        (new().backoff(ms(10), Duration::MAX), "backoff"),
    ] {
        assert_unclean(&run(10, consumer.handle(|_, _| nap(1))).await, reason);
    }
    assert_unclean(&run(10, new().handle_batches(0, ms(1), |_, _| nap(1))).await, "batch size");
    let (gate, mut jobs) = new().timeout(ms(5)).stream();
    assert_unclean(&run(10, gate).await, "`timeout`");
    assert!(jobs.next().await.is_none());
}
