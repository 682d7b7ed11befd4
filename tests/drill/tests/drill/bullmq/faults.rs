use drill::{Signal, rigs::arguments};

use super::*;

#[tokio::test]
async fn a_killed_workers_job_is_recovered() -> Result<()> {
    let (rig, ledger) = (Rigged::new().await?, Ledger::new()?);
    rig.publish(&jobs([60_000])).await?;
    let mut process = Process::start(&mut worker(&ledger, &rig, 1)).await?;
    ledger.awaits(1, |entry| !entry.done).await?;
    process.signal(Signal::SIGKILL)?;
    process.exit().await?;

    // Instead of waiting 30 s for it to expire.
    rig.ask("expireLock", "1".into()).await?;
    let peer = Service::start(vigilant(&rig).handle(succeed)).await?;
    assert_eq!(until_job(&rig, 1, "completed").await?["stalledCounter"], 1);
    peer.stop().await.map(drop)
}

#[tokio::test]
async fn a_lost_connection_is_redialled() -> Result<()> {
    let rig = Rigged::new().await?.behind_proxy(Duration::ZERO).await?;
    let service = Service::start(consumer(&rig).handle(succeed)).await?;
    let (proxy, before) = (rig.proxy()?, rig.proxy()?.accepted());
    proxy.cut();
    until("a new connection", || proxy.accepted() > before).await?;
    rig.publish(&jobs([0])).await?;
    until_job(&rig, 1, "completed").await?;
    service.stop().await.map(drop)
}

#[tokio::test]
async fn an_idle_worker_leaves_cleanly_when_redis_is_gone_or_frozen() -> Result<()> {
    let leave = async |fault: fn(&drill::Proxy, bool)| {
        let (rig, ledger) =
            (Rigged::new().await?.behind_proxy(Duration::ZERO).await?, Ledger::new()?);
        let process = Process::start(&mut worker(&ledger, &rig, 1)).await?;
        fault(rig.proxy()?, true);
        let exit = process.terminate().await?;
        println!("without Redis it left in {:?}", exit.took());
        assert_exit(&exit, 0, "clean stop");
        anyhow::Ok(())
    };
    tokio::try_join!(leave(drill::Proxy::set_down), leave(drill::Proxy::freeze)).map(drop)
}

#[tokio::test]
async fn a_completion_that_cannot_be_recorded_makes_the_exit_unclean() -> Result<()> {
    let (rig, ledger) = (Rigged::new().await?.behind_proxy(Duration::ZERO).await?, Ledger::new()?);
    rig.publish(&jobs([1_000])).await?;
    let mut process = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 1))).await?;
    ledger.awaits(1, |entry| !entry.done).await?;
    rig.proxy()?.set_down(true);
    process.signal(Signal::SIGTERM)?;

    let exit = process.exit().await?;
    assert_exit(&exit, 1, "bullmq");
    assert_within_short_budget(&exit);
    until_job(&rig, 1, "active").await.map(drop)
}

#[tokio::test]
async fn a_lock_that_is_lost_during_the_drain_makes_the_exit_unclean() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.publish(&jobs([0])).await?;
    let gate = consumer(&rig).handle(async |_, cx| {
        cx.stopping().cancelled().await;
        anyhow::Ok(())
    });
    let service = Service::start(gate).await?;
    service.holds(1).await?;
    rig.ask("expireLock", "1".into()).await?;
    service.tracker.shut_down();
    let report = service.report().await?;
    assert!(report.to_string().contains("may not be recorded"), "{report}");
    Ok(())
}

#[tokio::test]
async fn what_retrying_cannot_mend_is_refused_at_start_up() -> Result<()> {
    let rig = Rigged::new().await?;
    let wrong_password = rig.url.replace("://", "://nobody:hunter2@");
    for (url, name, named) in [
        (&*wrong_password, "jobs", "WRONGPASS"),
        ("amqp://nobody:hunter2@127.0.0.1", "jobs", "URL"),
        (&rig.url, "a:b", "name"),
    ] {
        let exit = refusal(&arguments("bullmq", url, name), 1).await?;
        assert_exit(&exit, 1, named);
        assert!(!exit.log.contains("hunter2"), "{exit:?}");
    }
    for (options, named) in [
        (WorkerOptions { concurrency: 8, ..options(&rig) }, "concurrency"),
        (WorkerOptions { skip_lock_renewal: true, ..options(&rig) }, "skip_lock_renewal"),
        (WorkerOptions { lock_renew_time: Some(30_000), ..options(&rig) }, "lock_renew_time"),
    ] {
        let gate = Consumer::new(Queue::connect_with(options, &rig.name)).handle(succeed);
        let refusal = Service::start(gate).await.err().unwrap().to_string();
        assert!(refusal.contains(named), "{refusal}");
    }
    Ok(())
}
