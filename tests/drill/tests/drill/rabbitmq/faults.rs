//! Worker processes whose handlers, broker or settings go wrong.

use drill::rigs::arguments;

use super::*;

#[tokio::test]
async fn a_handler_past_the_deadline_is_named_and_reaches_the_successor() -> Result<()> {
    let _broker = share_broker().await;
    for slow in ["30000", "30000 block"] {
        let (rig, ledger) = (Rigged::new(Kind::Quorum).await?, Ledger::new()?);
        let mut command = worker(&ledger, &rig, 4);
        let first =
            Process::start(on_a_short_budget(&mut command).env("TOKIO_WORKER_THREADS", "2"))
                .await?;
        rig.publish(&jobs([slow])).await?;
        ledger.awaits(1, |_| true).await?;
        rig.publish(&["1 200".into()]).await?;
        ledger.awaits(2, |entry| !entry.done).await?;

        let exit = first.terminate().await.inspect(assert_within_short_budget)?;
        assert_exit(&exit, 1, &format!("1 unfinished: delivery 1 to \"{}\" (age ", rig.name));
        let successor = Process::start(&mut command).await?;
        let pid = successor.pid;
        ledger.awaits(1, |entry| (entry.pid, entry.id) == (pid, 0)).await?;
        successor.terminate().await?;
        assert_eq!(rig.leftovers().await?, waiting(1));
        assert_eq!(ledger.entries()?.iter().filter(|entry| entry.id == 1).count(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn blocked_threads_do_not_hold_the_exit() -> Result<()> {
    let _broker = share_broker().await;
    let (rig, ledger) = (Rigged::new(Kind::Classic).await?, Ledger::new()?);
    let mut command = worker(&ledger, &rig, 4);
    let process =
        Process::start(on_a_short_budget(&mut command).env("TOKIO_WORKER_THREADS", "1")).await?;
    rig.publish(&jobs(["30000 block"])).await?;
    ledger.awaits(1, |_| true).await?;
    let exit = process.terminate().await.inspect(assert_within_short_budget)?;
    assert_exit(&exit, 1, "rabbitmq has 1 unfinished: delivery 1");
    Ok(())
}

#[tokio::test]
async fn a_frozen_broker_does_not_hold_the_exit() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Quorum).await?.behind_proxy(Duration::ZERO).await?;
    promises::a_frozen_broker_does_not_hold_the_exit(&rig, rig.proxy()?).await
}

#[tokio::test]
async fn a_signal_ends_a_stalled_dial_or_a_redial_cleanly() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?.behind_proxy(Duration::ZERO).await?;
    let proxy = rig.proxy()?;
    promises::a_signal_ends_a_stalled_dial_or_a_redial_cleanly(&rig, proxy, "no connection").await
}

#[tokio::test]
async fn a_lost_connection_is_redialled_and_old_acks_touch_nothing() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?.behind_proxy(Duration::ZERO).await?;
    let ledger = Ledger::new()?;
    let mut process = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    rig.publish(&jobs([2_000])).await?;
    ledger.awaits(1, |_| true).await?;
    rig.proxy()?.cut();

    // The second delivery has the tag of the first, and still runs when the first is done.
    ledger.awaits(2, |entry| !entry.done).await?;
    ledger.awaits(1, |entry| entry.done).await?;
    process.signal(Signal::SIGTERM)?;
    assert_exit(&process.exit().await?, 0, "finished 1 and returned 1");
    assert_eq!(rig.leftovers().await?, waiting(0));
    Ok(())
}

#[tokio::test]
async fn failing_and_panicking_jobs_are_kept_and_hold_up_nothing() -> Result<()> {
    let _broker = share_broker().await;
    for (kind, concurrency) in [(Kind::Quorum, 4), (Kind::Classic, 1)] {
        let rig = Rigged::new(kind).await?;
        promises::failing_jobs_are_kept_and_hold_up_nothing(&rig, concurrency).await?;
    }
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_named_and_the_password_is_not() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?;
    let (good, queue) = (rig.url.as_str(), rig.name.as_str());
    let mut wrong = url::Url::parse(good)?;
    wrong.set_username("nobody").and(wrong.set_password(Some("s3cret"))).unwrap();
    let mut elsewhere = url::Url::parse(good)?;
    elsewhere.set_path("nowhere");
    for (url, queue, concurrency, cause) in [
        ("amqp://user:s3cret@127.0.0.1:port", queue, 1, "the AMQP URL is not valid: invalid port"),
        ("user:s3cret@127.0.0.1", queue, 1, "the AMQP URL is not valid"),
        ("", queue, 1, "the AMQP URL is not valid"),
        (&wrong.as_str().replacen("amqp:", "amqps:", 1), queue, 1, "TLS"),
        (wrong.as_str(), queue, 1, "Login was refused"),
        (elsewhere.as_str(), queue, 1, "vhost nowhere not found"),
        (good, "missing", 1, "no queue 'missing'"),
        (good, &"q".repeat(256), 1, "a queue name has 1 to 255 bytes"),
        (good, queue, 0, "concurrency is 0"),
    ] {
        let exit = refusal(&arguments("rabbitmq", url, queue), concurrency).await?;
        assert_exit(&exit, 1, cause);
        assert!(!exit.log.contains("s3cret"), "{}", exit.log);
    }
    Ok(())
}
