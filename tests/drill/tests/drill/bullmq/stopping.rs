use drill::{Drill, Load, Stop};
use futures_util::future::try_join_all;
use lameduck::CancellationToken;

use super::*;

#[tokio::test]
async fn restarts_complete_each_job_once_and_harm_none() -> Result<()> {
    let roll = async |load, round_trip| {
        let rig = Rigged::delayed(round_trip).await?;
        Drill { load, ..drill(5) }.run(&rig, |_| ()).await?.ensure_perfect()?;
        rig.ensure_unharmed().await
    };
    tokio::try_join!(roll(Load::Backlog, Duration::ZERO), roll(Load::Steady, ROUND_TRIP)).map(drop)
}

/// With jobs that take no time, every stop comes in the middle of fetches.
#[tokio::test]
async fn a_stop_cuts_no_fetch() -> Result<()> {
    let rig = Rigged::delayed(ROUND_TRIP).await?;
    rig.publish(&jobs([0; 2_000])).await?;
    for _ in 0..5 {
        let handled = CancellationToken::new();
        let gate = consumer(&rig).state(handled.clone()).handle(async |_, cx| {
            cx.state().cancel();
            anyhow::Ok(())
        });
        let service = Service::start(gate).await?;
        patiently("a job", handled.cancelled()).await?;
        service.stop().await?;
        rig.ensure_unharmed().await?;
    }
    Ok(())
}

#[tokio::test]
async fn jobs_that_a_deadline_cuts_go_back_unharmed() -> Result<()> {
    let rig = Rigged::new().await?;
    let figures = Drill { stop: Stop::Deadline, ..drill(3) }.run(&rig, |_| ()).await?;
    assert!(figures.lost == 0 && figures.cut > 0, "{figures:?}");
    assert!(figures.unclean_exits().count() > 0, "{figures:?}");
    rig.ensure_unharmed().await
}

#[tokio::test]
async fn jobs_not_started_or_stopped_at_a_checkpoint_reach_an_idle_peer_unharmed() -> Result<()> {
    // A job with a priority goes back without a marker.
    for priority in [0, 5] {
        let rig = Rigged::new().await?;
        let options = json!({ "attempts": 1, "priority": priority });
        rig.publish_with(&jobs([0; 4]), options).await?;
        let gate = consumer(&rig).concurrency(1).prefetch(4).handle(async |_, cx| {
            cx.stopping().cancelled().await;
            cx.checkpoint()
        });
        let leaving = Service::start(gate).await?;
        leaving.holds(4).await?;
        let peer = Service::start(consumer(&rig).handle(succeed)).await?;

        assert_eq!(leaving.stop().await?.gates[0].summary.returned, 4);
        try_join_all((1..=4).map(|id| until_job(&rig, id, "completed"))).await?;
        peer.stop().await?;
        rig.ensure_unharmed().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_job_keeps_its_lock_through_a_long_drain_and_peers_get_new_jobs() -> Result<()> {
    let (rig, finish) = (Rigged::new().await?, CancellationToken::new());
    rig.publish(&jobs([0])).await?;
    let gate = vigilant(&rig).state(finish.clone()).handle(async |_, cx| {
        cx.state().cancelled().await;
        anyhow::Ok(())
    });
    let leaving = Service::start(gate).await?;
    leaving.holds(1).await?;
    let peer = Service::start(vigilant(&rig).handle(succeed)).await?;

    leaving.tracker.shut_down();
    // More than twice the lock's duration.
    tokio::time::sleep(Duration::from_millis(2_500)).await;
    rig.publish(&jobs([0])).await?;
    until_job(&rig, 2, "completed").await?;
    finish.cancel();

    assert_eq!(leaving.stop().await?.gates[0].summary.finished, 1);
    assert_eq!(peer.stop().await?.gates[0].summary.finished, 1);
    rig.ensure_unharmed().await
}

/// Left to itself, the official worker would sit out its ten minutes of `drain_delay`.
#[tokio::test]
async fn an_idle_worker_leaves_however_many_peers_have_waited_longer() -> Result<()> {
    let (rig, mut services) = (Rigged::new().await?, Vec::new());
    for _ in 0..12 {
        services.push(Service::start(consumer(&rig).handle(succeed)).await?);
    }
    while let Some(newest) = services.pop() {
        newest.stop().await?;
    }
    Ok(())
}
