use lameduck::ShuttingDown;

use super::*;

async fn stop_with_one_running_and_two_waiting(handback: Handback, takes: u64) -> (Broker, Report) {
    let broker = Broker::with(3, handback);
    let consumer = Consumer::new(broker.clone()).concurrency(1).prefetch(3);
    let report = run(50, consumer.handle(move |_, _| nap(takes))).await;
    (broker, report)
}

#[tokio::test(start_paused = true)]
async fn running_work_is_finished_and_waiting_work_goes_back() {
    let (broker, report) = stop_with_one_running_and_two_waiting(Handback::Free, 100).await;
    let expected =
        ["open @0", "GiveBack 1 @50", "GiveBack 2 @50", "Ack 0 @100", "release @100", "close @100"];
    assert_eq!(broker.state().events, expected);
    assert!(report.is_clean(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn what_is_costly_to_give_back_is_handled_while_there_is_time() {
    let (broker, report) = stop_with_one_running_and_two_waiting(Handback::Costly, 12_000).await;
    assert_eq!(broker.events("Ack"), ["0 @12000", "1 @24000"]);
    assert_eq!(broker.events("GiveBack"), ["2 @23050"]);
    assert!(report.is_clean(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn what_cannot_come_back_is_handled_or_reported_lost() {
    let (_, report) = stop_with_one_running_and_two_waiting(Handback::Impossible, 12_000).await;
    assert_unclean(&report, "lost 1");
    assert_eq!(report.gates[0].summary.finished, 2);
}

#[tokio::test(start_paused = true)]
async fn a_handler_past_the_deadline_is_named_and_not_acked() {
    let (broker, report) = stop_with_one_running_and_two_waiting(Handback::Free, 25_100).await;
    assert_unclean(&report, "jobs: missed the deadline with 1 unfinished: job 0 (age 25.0s)");
    nap(1_000).await.unwrap();
    assert_eq!(broker.state().events[3..], ["GiveBack 0 @25050", "release @25050", "close @25050"]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_gives_the_message_back_without_spending_an_attempt() {
    async fn export(_: Job, cx: Context) -> anyhow::Result<()> {
        loop {
            cx.checkpoint()?;
            nap(30).await?;
        }
    }
    let broker = Broker::with(1, Handback::Free);
    assert!(run(50, Consumer::new(broker.clone()).max_attempts(1).handle(export)).await.is_clean());
    assert_eq!(broker.events("GiveBack"), ["0 @60"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_starts_children_during_the_drain_and_peers_do_not_wait_for_them() {
    let (broker, duck) = (Broker::with(1, Handback::Free), duck(50));
    let consumer = Consumer::new(broker.clone()).state(duck.tracker()).handle(async |_, cx| {
        nap(100).await?;
        anyhow::ensure!(cx.state().admit("unrelated").err() == Some(ShuttingDown));
        cx.spawn(nap(400));
        Ok(())
    });
    duck.add("jobs", consumer);
    assert!(duck.run().await.is_clean());
    assert_eq!(broker.state().events[1..], ["Ack 0 @100", "release @100", "close @500"]);
}
