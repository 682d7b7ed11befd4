//! What is committed, and when.

use std::sync::atomic::{AtomicBool, Ordering};

use lameduck_kafka::{
    Output, Verdict,
    rdkafka::{
        message::{Header, OwnedHeaders},
        producer::{FutureProducer, Producer},
    },
};

use super::*;

#[tokio::test]
async fn a_hung_message_is_the_commit_and_the_exit_code_is_1() -> Result<()> {
    let (rig, ledger) = (topic(1).await?, Ledger::new()?);
    rig.publish(&jobs((0..10).map(|offset| if offset == 3 { 30_000 } else { 50 }))).await?;
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 16))).await?;
    ledger.awaits(10, |entry| !entry.done).await?;
    let exit = process.terminate().await.inspect(assert_within_short_budget)?;
    assert_exit(&exit, 1, &format!("1 unfinished: {}/0 offset 3 (age ", rig.name));
    assert_eq!((ledger.done()?, rig.committed().await?), (9, vec![Some(3)]));
    Ok(())
}

#[tokio::test]
async fn what_was_fetched_but_never_handled_is_not_committed() -> Result<()> {
    let rig = topic(1).await?;
    rig.publish(&jobs([0; 2_000])).await?;
    let (seen, consumer) = (Seen::default(), Consumer::new(topics(&rig)).concurrency(4));
    let service = Service::start(consumer.state(seen.clone()).handle(async |job, cx| {
        cx.state().note(id(&job));
        cx.stopping().cancelled().await;
        anyhow::Ok(())
    }))
    .await?;
    seen.awaits(4).await?;
    service.stop().await?;
    assert_eq!((seen.sorted(), rig.committed().await?), (vec![0, 1, 2, 3], vec![Some(4)]));
    Ok(())
}

#[tokio::test]
async fn starting_at_the_end_commits_that_end_first() -> Result<()> {
    let (rig, seen) = (topic(1).await?.set("auto.offset.reset", "latest"), Seen::default());
    rig.publish(&jobs([0; 5])).await?;
    let first = noting(topics(&rig), &seen).await?;
    commits_reach(&rig, &[5]).await?;
    first.stop().await?;

    rig.publish(&jobs([0; 55])[5..]).await?;
    let successor = noting(topics(&rig), &seen).await?;
    seen.awaits(50).await?;
    successor.stop().await?;
    assert_eq!(seen.sorted(), Vec::from_iter(5..55));
    Ok(())
}

#[tokio::test]
async fn transaction_markers_and_aborted_records_stall_nothing() -> Result<()> {
    let (mut rig, seen) = (topic(1).await?, Seen::default());
    let producer: FutureProducer = rig.brokers().set("transactional.id", &rig.name).create()?;
    producer.init_transactions(drill::PATIENCE)?;
    rig.producer = producer.clone();
    for (ids, commits) in [(0..3, true), (3..6, false), (6..9, true), (9..12, false)] {
        producer.begin_transaction()?;
        rig.publish(&jobs([0; 12])[ids]).await?;
        let end = if commits { Producer::commit_transaction } else { Producer::abort_transaction };
        end(&producer, drill::PATIENCE)?;
    }
    let service = noting(topics(&rig), &seen).await?;
    commits_reach(&rig, &[16]).await?;
    service.stop().await?;
    assert_eq!(seen.sorted(), [0, 1, 2, 6, 7, 8]);
    Ok(())
}

#[tokio::test]
async fn gaps_from_compaction_stall_nothing() -> Result<()> {
    let eagerly =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let mut rig = Topic::with(1, Protocol::Consumer, &eagerly).await?;
    rig.keys = 7;
    let mut published = 0;
    // Until the cleaner has been, each round is a whole run by a group of its own.
    let compacted = async {
        for round in 0.. {
            rig.publish(&jobs(vec![0; published + 100])[published..]).await?;
            published += 100;
            let (mut config, seen) = (rig.config(), Seen::default());
            config.set("group.id", format!("{}-{round}", rig.name));
            let service = noting(Topics::connect_with(&config, [&rig.name]), &seen).await?;
            until("the last job", || seen.sorted().contains(&(published as u64 - 1))).await?;
            if service.stop().await?.gates[0].summary.finished < published as u64 {
                break;
            }
        }
        anyhow::Ok(())
    };
    drill::patiently("compaction", compacted).await??;

    let seen = Seen::default();
    let service = noting(topics(&rig).max_ahead(5), &seen).await?;
    commits_reach(&rig, &[published as i64]).await?;
    assert!(service.stop().await?.gates[0].summary.finished < published as u64);
    Ok(())
}

#[tokio::test]
async fn a_veto_commits_nothing_and_the_input_is_handled_again() -> Result<()> {
    let (rig, seen, mended) = (topic(1).await?, Seen::default(), Arc::new(AtomicBool::new(false)));
    rig.publish(&jobs([0])).await?;
    let flushes = Arc::clone(&mended);
    let flush =
        move || std::future::ready(flushes.load(Ordering::SeqCst).then_some(()).ok_or("no"));
    let service = noting(topics(&rig).before_commit(flush), &seen).await?;
    seen.awaits(2).await?;
    assert_eq!(rig.committed().await?, [None]);
    mended.store(true, Ordering::SeqCst);
    commits_reach(&rig, &[1]).await?;
    service.stop().await.map(drop)
}

#[tokio::test]
async fn input_is_committed_only_once_its_output_is_delivered() -> Result<()> {
    for (limit, delivered) in [("100000", true), ("100", false)] {
        let rig = topic(1).await?;
        let sink = Topic::with(1, Protocol::Consumer, &[("max.message.bytes", limit)]).await?;
        // It would still be in the producer's queue at the exit.
        let output = Output::new(sink.brokers().set("linger.ms", "300"))?;
        let consumer =
            Consumer::new(topics(&rig).output(&output)).state((output, sink.name.clone()));
        let service = Service::start(consumer.handle(async |_, cx| {
            cx.stopping().cancelled().await;
            let (output, sink) = cx.state();
            output.send(FutureRecord::<(), _>::to(sink).payload(&[0; 200])).await
        }))
        .await?;
        rig.publish(&jobs([0])).await?;
        service.holds(1).await?;
        service.tracker.shut_down();
        let report = service.report().await?;
        assert_eq!(
            report.to_string().contains("1 records were not delivered"),
            !delivered,
            "{report}"
        );
        assert_eq!(rig.committed().await?, [delivered.then_some(1)]);
        assert_eq!(sink.ends().await?, [i64::from(delivered)]);
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_is_copied_whole_before_it_is_committed() -> Result<()> {
    let (rig, dead) = (topic(1).await?, topic(1).await?);
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("7") });
    let bad = FutureRecord::to(&rig.name).key(&b"key"[..]).payload(&b"\xff"[..]).headers(headers);
    rig.publish(&jobs([0])).await?;
    rig.send([bad]).await?;
    let consumer = Consumer::new(topics(&rig).dead_letter(&dead.name)).handle(async |job, _| {
        anyhow::Ok(if job.body().is_ascii() { Verdict::Ack } else { Verdict::DeadLetter })
    });
    let service = Service::start(consumer).await?;
    commits_reach(&rig, &[2]).await?;
    assert_eq!(dead.ends().await?, [1]);
    service.stop().await?;

    let (gate, mut letters) = Consumer::new(topics(&dead)).stream();
    let service = Service::start(gate).await?;
    let letter = letters.next().await.unwrap();
    assert_eq!((letter.key(), letter.body()), (Some(&b"key"[..]), &b"\xff"[..]));
    let origin = ["trace", "lameduck-topic", "lameduck-offset"].map(|name| letter.header(name));
    assert_eq!(origin, ["7", &rig.name, "1"].map(|value| Some(value.as_bytes())));
    letter.ack();
    service.tracker.shut_down();
    assert!(letters.next().await.is_none());
    service.stop().await.map(drop)
}
