//! The ways in, inside the test. Its runtime has one thread.

use super::*;

#[tokio::test]
async fn a_stuck_partition_holds_up_no_other_and_stays_bounded() -> Result<()> {
    let (rig, seen) = (topic(2).await?, Seen::default());
    let jobs = jobs([0; 20_000]);
    publish_to(&rig, 0, &jobs[..10_000]).await?;
    publish_to(&rig, 1, &jobs[10_000..]).await?;
    let consumer = Consumer::new(topics(&rig).max_ahead(100)).state(seen.clone());
    let service = Service::start(consumer.handle(async |job, cx| {
        if id(&job) == 0 {
            cx.stopping().cancelled().await;
        }
        cx.state().note(id(&job));
        anyhow::Ok(())
    }))
    .await?;
    commits_reach(&rig, &[0, 10_000]).await?;
    service.stop().await?;
    let ahead = seen.sorted().iter().filter(|&&id| id < 10_000).count();
    assert!((100..=100 + 256).contains(&ahead), "{ahead}");
    assert_eq!(rig.committed().await?, [Some(ahead as i64), Some(10_000)]);
    Ok(())
}

#[tokio::test]
async fn each_order_is_kept() -> Result<()> {
    type Choose = fn(Consumer<Topics>) -> Consumer<Topics>;
    let orders: [(Choose, u64); 3] =
        [(|c| c, 3), (Consumer::in_order, 1), (Consumer::unordered, 12)];
    for (choose, at_once) in orders {
        let (mut rig, seen) = (topic(1).await?, Seen::default());
        rig.keys = 3;
        rig.publish(&jobs([0; 12])).await?;
        let consumer = choose(Consumer::new(topics(&rig))).state(seen.clone());
        let service = Service::start(consumer.handle(async |job, cx| {
            cx.state().note(id(&job));
            cx.stopping().cancelled().await;
            anyhow::Ok(())
        }))
        .await?;
        service.holds(12).await?;
        seen.awaits(at_once as usize).await?;
        service.stop().await?;
        assert_eq!(seen.sorted(), Vec::from_iter(0..at_once));
    }
    Ok(())
}

#[tokio::test]
async fn a_waiting_batch_is_flushed_and_committed_at_the_shutdown() -> Result<()> {
    let (rig, seen) = (topic(3).await?, Seen::default());
    rig.publish(&jobs([0; 25])).await?;
    let note = async |batch: Vec<Message>, cx: Context<Seen>| {
        cx.state().note(batch.len() as u64);
        anyhow::Ok(())
    };
    let consumer = Consumer::new(topics(&rig)).state(seen.clone());
    let service =
        Service::start(consumer.handle_batches(100, Duration::from_secs(600), note)).await?;
    service.holds(25).await?;
    service.stop().await?;
    assert_eq!((seen.sorted(), rig.leftovers().await?.waiting), (vec![25], 0));
    Ok(())
}

#[tokio::test]
async fn tombstones_and_large_and_keyless_records_arrive_as_they_were_sent() -> Result<()> {
    let rig = topic(1).await?;
    let large = vec![0xff; 990_000];
    let payloads = [None, Some(&[][..]), Some(&large[..])];
    rig.send(payloads.map(|payload| FutureRecord { payload, ..FutureRecord::to(&rig.name) }))
        .await?;
    let (gate, mut records) = Consumer::new(topics(&rig)).stream();
    let service = Service::start(gate).await?;
    for payload in payloads {
        let record = records.next().await.unwrap();
        assert!(record.key().is_none() && record.payload() == payload, "{:?}", *record);
        record.ack();
    }
    service.tracker.shut_down();
    assert!(records.next().await.is_none());
    service.stop().await?;
    assert_eq!(rig.committed().await?, [Some(3)]);
    Ok(())
}
