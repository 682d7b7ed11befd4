//! What RabbitMQ and lapin do to a consumer that stops in the obvious way.

use std::sync::Arc;

use lameduck_rabbitmq::lapin::{BasicProperties, ConnectionProperties};
use tokio::sync::{Semaphore, mpsc, watch};

use super::*;

async fn with_delivery_limit(limit: i32) -> Result<Rigged> {
    Rigged::with(Kind::Quorum, &[("x-delivery-limit", AMQPValue::LongInt(limit))]).await
}

/// Handlers that report each message and then wait for a permit.
fn gated(
    consumer: Consumer<Queue>,
) -> (impl lameduck::ShutdownGate, Arc<Semaphore>, mpsc::UnboundedReceiver<u64>) {
    let (permits, (started, starts)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let gate = consumer.state((permits.clone(), started)).handle(async |message, cx| {
        let (permits, started) = cx.state();
        started.send(id(&message))?;
        permits.acquire().await.map(|permit| permit.forget()).map_err(anyhow::Error::from)
    });
    (gate, permits, starts)
}

async fn next(starts: &mut mpsc::UnboundedReceiver<u64>) -> Result<Option<u64>> {
    drill::patiently("a handler to start", starts.recv()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn acks_sent_just_before_the_close_are_not_lost() -> Result<()> {
    const HANDLERS: usize = 400;
    let _broker = share_broker().await;
    for stays_subscribed in [false, true].repeat(3) {
        let rig = Rigged::new(Kind::Quorum).await?;
        rig.publish(&jobs([0; HANDLERS])).await?;
        let queue = Queue::connect(&rig.url, &rig.name);
        let queue = if stays_subscribed { queue.single_active_consumer() } else { queue };
        // The first message is given back, so every other needs an ack of its own.
        let gate = Consumer::new(queue).concurrency(HANDLERS).handle(async |message, cx| {
            cx.stopping().cancelled().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            if id(&message) == 0 { cx.checkpoint() } else { Ok(()) }
        });
        let service = Service::start(gate).await?;
        service.holds(HANDLERS).await?;
        service.stop().await?;
        assert_eq!(rig.leftovers().await?, waiting(1));
    }
    Ok(())
}

#[tokio::test]
async fn restarts_cannot_walk_waiting_messages_to_the_delivery_limit() -> Result<()> {
    let _broker = share_broker().await;
    let rig = with_delivery_limit(1).await?;
    rig.publish(&jobs([0; 30])).await?;
    let mut left = 30;
    while left > 0 {
        let consumer = consumer(&rig).concurrency(2).prefetch(10);
        let service = Service::start(consumer.handle(finish_during_the_drain)).await?;
        service.holds(left.min(10)).await?;
        left -= service.stop().await?.gates[0].summary.finished as usize;
    }
    assert_eq!(rig.leftovers().await?, waiting(0));
    Ok(())
}

#[tokio::test]
async fn failures_spend_no_delivery() -> Result<()> {
    let _broker = share_broker().await;
    let rig = with_delivery_limit(1).await?;
    rig.publish(&jobs([0])).await?;
    let (tried, mut attempts) = watch::channel(0);
    let instant = Duration::from_millis(1);
    let gate = consumer(&rig).backoff(instant, instant).handle(async move |_, cx| {
        tried.send_replace(cx.attempt());
        Err::<(), _>("the database is down")
    });
    let service = Service::start(gate).await?;
    drill::patiently("30 attempts", attempts.wait_for(|&attempt| attempt >= 30)).await??;
    service.stop().await?;
    assert_eq!(rig.leftovers().await?, waiting(1));
    Ok(())
}

#[tokio::test]
async fn peers_get_skipped_messages_while_other_work_still_drains() -> Result<()> {
    let _broker = share_broker().await;
    for own_channel in [false, true] {
        let rig = Rigged::new(Kind::Quorum).await?;
        rig.publish(&jobs([0; 3])).await?;
        let channel =
            Connection::connect(&rig.url, Default::default()).await?.create_channel().await?;
        let queue = match own_channel {
            true => Queue::on_channel(channel.clone(), &rig.name),
            false => Queue::connect(&rig.url, &rig.name),
        };
        let leaving =
            Service::start(Consumer::new(queue).concurrency(2).handle(finish_during_the_drain))
                .await?;
        leaving.holds(3).await?;
        let slow_request = leaving.tracker.admit("request")?;

        let (gate, permits, mut starts) = gated(consumer(&rig));
        let peer = Service::start(gate).await?;
        leaving.tracker.shut_down();
        assert_eq!(next(&mut starts).await?, Some(2));
        assert!(channel.status().connected(), "the request may still want to publish");

        drop(slow_request);
        permits.add_permits(1);
        tokio::try_join!(leaving.stop(), peer.stop())?;
        assert_eq!(rig.leftovers().await?, waiting(0));
    }
    Ok(())
}

#[tokio::test]
async fn a_single_active_consumer_keeps_its_order_across_a_restart() -> Result<()> {
    let _broker = share_broker().await;
    for kind in [Kind::Quorum, Kind::Classic] {
        let rig = Rigged::with(kind, &[("x-single-active-consumer", true.into())]).await?;
        let ledger = Ledger::new()?;
        let mut command = worker(&ledger, &rig, 1);
        let mut active = Process::start(&mut command).await?;
        rig.publish(&jobs([100; 16])).await?;
        for _ in 0..2 {
            ledger.awaits(1, |entry| entry.pid == active.pid).await?;
            let successor = Process::start(&mut command).await?;
            assert_exit(&std::mem::replace(&mut active, successor).terminate().await?, 0, "");
        }
        let entries = ledger.awaits(32, |_| true).await?;
        let history: Vec<_> = entries.iter().map(|entry| (entry.id, entry.done)).collect();
        assert_eq!(history, Vec::from_iter((0..16).flat_map(|id| [(id, false), (id, true)])));
    }
    Ok(())
}

#[tokio::test]
async fn an_ack_on_a_dead_channel_is_not_taken_for_one() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?.behind_proxy(Duration::ZERO).await?;
    rig.publish(&jobs([0])).await?;
    let (gate, permits, mut starts) = gated(consumer(&rig));
    let service = Service::start(gate).await?;
    next(&mut starts).await?;
    rig.proxy()?.freeze(true);
    service.tracker.shut_down();
    service.tracker.stopping().cancelled().await;
    permits.add_permits(1);
    service.holds(0).await?;
    rig.proxy()?.cut();

    let report = service.report().await?;
    assert!(report.gates[0].error.is_some(), "{report}");
    assert_eq!(rig.proxy()?.accepted(), 1, "it must not redial during the drain");
    Ok(())
}

#[tokio::test]
async fn tags_from_before_an_automatic_recovery_ack_nothing_after_it() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?.behind_proxy(Duration::ZERO).await?;
    rig.publish(&jobs([0; 2])).await?;
    let recovering = ConnectionProperties::default().enable_auto_recover();
    let channel = Connection::connect(&rig.url, recovering).await?.create_channel().await?;
    let (gate, mut deliveries) = Consumer::new(Queue::on_channel(channel, &rig.name)).stream();
    let service = Service::start(gate).await?;
    let mut next =
        async || anyhow::Ok(drill::patiently("a delivery", deliveries.next()).await?.unwrap());

    let before = [next().await?, next().await?];
    rig.proxy()?.cut();
    let after = [next().await?, next().await?];
    assert_eq!(before[1].delivery_tag(), after[1].delivery_tag());
    before.into_iter().for_each(|stale| stale.ack());
    service.holds(2).await?;

    service.tracker.shut_down();
    drop((after, deliveries));
    service.stop().await?;
    assert_eq!(rig.leftovers().await?, waiting(2));
    Ok(())
}

#[tokio::test]
async fn verdicts_in_any_order_do_not_kill_the_channel() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?.behind_proxy(Duration::ZERO).await?;
    rig.publish(&jobs([0; 300])).await?;
    let (done, mut count) = watch::channel(0);
    let gate = consumer(&rig).concurrency(50).handle(async move |message, _| {
        tokio::time::sleep(Duration::from_millis(id(&message) * 7 % 11)).await;
        done.send_modify(|count| *count += 1);
        anyhow::Ok(match id(&message) % 10 {
            0 => Verdict::DeadLetter,
            1 if !message.redelivered() => Verdict::Requeue,
            _ => Verdict::Ack,
        })
    });
    let service = Service::start(gate).await?;
    drill::patiently("every verdict", count.wait_for(|&count| count == 330)).await??;
    service.stop().await?;
    assert_eq!(rig.leftovers().await?, Leftovers { waiting: 0, dead_lettered: 30 });
    assert_eq!(rig.proxy()?.accepted(), 1);
    Ok(())
}

#[tokio::test]
async fn a_deleted_queue_fails_the_gate() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?;
    let service = Service::start(consumer(&rig).handle(finish_during_the_drain)).await?;
    rig.channel.queue_delete(rig.name.as_str().into(), Default::default()).await?;
    let report = service.report().await?;
    assert!(!report.is_clean() && report.to_string().contains("no queue"), "{report}");
    Ok(())
}

async fn set_memory_watermark(fraction: &str) -> Result<()> {
    let ctl = drill::rigs::broker_url("RABBITMQ_CTL")?;
    let script = format!("{ctl} set_vm_memory_high_watermark {fraction}");
    let output = tokio::process::Command::new("bash").args(["-c", &script]).output().await?;
    anyhow::ensure!(output.status.success(), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn a_reply_that_a_memory_alarm_blocks_does_not_block_the_acks() -> Result<()> {
    let _alone = BROKER.write().await;
    let rig = Rigged::new(Kind::Classic).await?;
    rig.publish_with(&jobs([0]), BasicProperties::default().with_reply_to("nobody".into())).await?;
    rig.publish(&jobs([0; 3])).await?;
    let gate = consumer(&rig).handle(async |message, cx| {
        cx.stopping().cancelled().await;
        if message.properties().reply_to().is_some() {
            // Twice, since the broker blocks a connection only once it has published.
            message.reply("first").await?;
            return anyhow::Ok(message.reply("second").await?);
        }
        cx.expiring().cancelled().await;
        Ok(())
    });
    let duck = lameduck::Lameduck::embedded().drain_timeout(Duration::from_secs(3)).build()?;
    let service = Service::start_with(duck, gate).await?;
    service.holds(4).await?;

    set_memory_watermark("0").await?;
    service.tracker.shut_down();
    let report = service.report().await;
    set_memory_watermark("0.6").await?;
    let report = report?;
    assert_eq!((report.gates[0].abandoned, report.gates[0].summary.finished), (1, 3), "{report}");
    assert!(report.steps.iter().all(|step| step.error.is_none()), "{report}");
    assert_eq!(rig.leftovers().await?, waiting(1));
    Ok(())
}
