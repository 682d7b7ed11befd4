//! Rebalances at awkward moments.

use drill::Signal;
use lameduck_kafka::rdkafka::consumer::Rebalance;
use tokio::sync::{Semaphore, watch};

use super::*;

/// Also returns how many partitions it has.
fn counting_partitions(source: Topics) -> (Topics, watch::Receiver<usize>) {
    let (count, counted) = watch::channel(0);
    let source = source.on_rebalance(move |rebalance| match rebalance {
        Rebalance::Assign(list) => count.send_modify(|count| *count += list.count()),
        Rebalance::Revoke(list) => count.send_modify(|count| *count -= list.count()),
        Rebalance::Error(_) => {}
    });
    (source, counted)
}

async fn has(partitions: &watch::Receiver<usize>, count: usize) -> Result<()> {
    until(&format!("{count} partitions"), || *partitions.borrow() == count).await
}

/// Notes each job, and finishes it only with a permit.
async fn holding(source: Topics, seen: &Seen) -> Result<(Service, Arc<Semaphore>)> {
    let permits = Arc::new(Semaphore::new(0));
    let consumer = Consumer::new(source).state((seen.clone(), Arc::clone(&permits)));
    let gate = consumer.handle(async |job, cx| {
        cx.state().0.note(id(&job));
        cx.state().1.acquire().await.map(drop)
    });
    Ok((Service::start(gate).await?, permits))
}

#[tokio::test]
async fn partitions_that_arrive_during_the_drain_start_nothing() -> Result<()> {
    let (rig, ours, theirs) = (topic(2).await?, Seen::default(), Seen::default());
    let ((source, partitions), (peer, peers)) =
        (counting_partitions(topics(&rig)), counting_partitions(topics(&rig)));
    let ((service, permits), peer) = (holding(source, &ours).await?, noting(peer, &theirs).await?);
    until("one partition each", || (*partitions.borrow(), *peers.borrow()) == (1, 1)).await?;
    for partition in 0..2 {
        publish_to(&rig, partition, &[partition.to_string()]).await?;
    }
    tokio::try_join!(ours.awaits(1), theirs.awaits(1))?;

    service.tracker.shut_down();
    peer.stop().await?;
    for partition in 0..2 {
        publish_to(&rig, partition, &jobs([0; 20])).await?;
    }
    has(&partitions, 2).await?;
    // Long enough for several fetches.
    tokio::time::sleep(Duration::from_millis(500)).await;
    permits.add_permits(1);
    service.stop().await?;
    assert_eq!((ours.sorted().len(), rig.committed().await?), (1, vec![Some(1); 2]));
    Ok(())
}

#[tokio::test]
async fn a_drain_longer_than_the_poll_interval_keeps_its_partitions() -> Result<()> {
    let rig = Topic::new(1, Protocol::Eager).await?.for_kills().set("max.poll.interval.ms", 2_000);
    let ledger = Ledger::new()?;
    rig.publish(&jobs([4_000])).await?;
    let process = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    ledger.awaits(1, |_| true).await?;
    assert_exit(&process.terminate().await?, 0, "finished 1");
    assert_eq!(rig.committed().await?, [Some(1)]);
    Ok(())
}

#[tokio::test]
async fn a_revoke_past_its_budget_lets_go_and_never_rewinds_the_peer() -> Result<()> {
    for protocol in PROTOCOLS {
        let (rig, ours, theirs) =
            (Topic::new(2, protocol).await?, Seen::default(), Seen::default());
        let source = topics(&rig).revoke_timeout(Duration::from_millis(100));
        let (service, permits) = holding(source, &ours).await?;
        for partition in 0..2 {
            publish_to(&rig, partition, &[partition.to_string()]).await?;
        }
        ours.awaits(2).await?;

        let peer = noting(topics(&rig), &theirs).await?;
        let moved = theirs.awaits(1).await?[0] as usize;
        publish_to(&rig, moved as i32, &jobs([0; 9])).await?;
        theirs.awaits(10).await?;
        peer.stop().await?;
        permits.add_permits(1);
        service.stop().await?;
        assert_eq!(rig.committed().await?[moved], Some(10), "{protocol:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_assignment_commits_nothing_and_the_member_rejoins() -> Result<()> {
    let (rig, ledger) = (Topic::new(1, Protocol::Cooperative).await?.for_kills(), Ledger::new()?);
    let mut stalled = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    rig.publish(&jobs([1_000])).await?;
    ledger.awaits(1, |_| true).await?;
    stalled.signal(Signal::SIGSTOP)?;

    let peer = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    rig.publish(&jobs([0; 10])[1..]).await?;
    commits_reach(&rig, &[10]).await?;
    assert_exit(&peer.terminate().await?, 0, "finished 10");
    stalled.signal(Signal::SIGCONT)?;
    stalled.logs("the group took our assignment away").await?;

    rig.publish(&jobs([0; 11])[10..]).await?;
    commits_reach(&rig, &[11]).await?;
    assert_exit(&stalled.terminate().await?, 0, "clean stop");
    assert_eq!(ledger.entries()?.iter().filter(|entry| entry.id > 0).count(), 2 * 10);
    Ok(())
}

#[tokio::test]
async fn a_static_member_keeps_its_partitions_for_its_successor_unless_told_to_leave() -> Result<()>
{
    for protocol in [Protocol::Eager, Protocol::Cooperative] {
        // Longer than the test's patience, so only leaving can move a partition.
        let rig = Topic::new(2, protocol).await?.set("session.timeout.ms", 120_000);
        let member =
            |id| Topics::connect_with(rig.config().set("group.instance.id", id), [&rig.name]);
        let seen = Seen::default();
        let ((a, of_a), (b, mut of_b)) =
            (counting_partitions(member("a")), counting_partitions(member("b")));
        let (b, a) = (noting(b, &seen).await?, noting(a, &seen).await?);
        until("one partition each", || (*of_a.borrow(), *of_b.borrow()) == (1, 1)).await?;

        a.stop().await?;
        let (successor, of_successor) = counting_partitions(member("a").leave_on_stop());
        let successor = noting(successor, &seen).await?;
        has(&of_successor, 1).await?;
        assert_eq!(*of_b.borrow_and_update(), 1);

        successor.stop().await?;
        has(&of_b, 2).await?;
        b.stop().await?;
    }
    Ok(())
}
