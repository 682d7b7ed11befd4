use super::*;

async fn fail(job: Job, _: Context) -> Result<()> {
    anyhow::ensure!(job.data()["body"] == "0 fine", "no mailbox");
    Ok(())
}

#[tokio::test]
async fn a_job_with_attempts_spends_them_and_keeps_the_reason() -> Result<()> {
    let rig = Rigged::new().await?;
    let options = json!({ "attempts": 3, "backoff": { "type": "fixed", "delay": 20 } });
    rig.publish_with(&jobs(["bad"]), options).await?;
    let service = Service::start(consumer(&rig).handle(fail)).await?;
    let job = until_job(&rig, 1, "failed").await?;
    assert_eq!((&job["attemptsMade"], &job["failedReason"]), (&json!(3), &json!("no mailbox")));
    service.stop().await.map(drop)
}

#[tokio::test]
async fn jobs_without_attempts_are_retried_in_place_and_hold_up_no_other() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.publish_with(&jobs(["bad"; 10]), json!({})).await?;
    rig.publish_with(&jobs(["fine"]), json!({})).await?;
    let service = Service::start(consumer(&rig).concurrency(2).handle(fail)).await?;
    until_job(&rig, 11, "completed").await?;
    assert_eq!(service.stop().await?.gates[0].summary.returned, 10);
    rig.ensure_unharmed().await
}

#[tokio::test]
async fn verdicts_and_panics_reach_bullmq() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.publish(&jobs([0; 3])).await?;
    rig.publish_with(&jobs([0]), json!({})).await?;
    let gate = consumer(&rig).handle(async |job, _| match (job.id(), job.attempts_started()) {
        ("1", _) => anyhow::Ok(Verdict::DeadLetter),
        ("2" | "4", 1) => Ok(Verdict::Requeue),
        ("3", 1) => panic!("no template"),
        _ => Ok(Verdict::Ack),
    });
    let service = Service::start(gate).await?;
    assert_eq!(until_job(&rig, 1, "failed").await?["attemptsMade"], 1);
    assert_eq!(until_job(&rig, 2, "completed").await?["attemptsMade"], 2);
    assert_eq!(until_job(&rig, 3, "completed").await?["attemptsMade"], 2);
    assert_eq!(until_job(&rig, 4, "completed").await?["attemptsStarted"], 2);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_parent_gets_its_childrens_return_values() -> Result<()> {
    let rig = Rigged::new().await?;
    let parent = rig.ask("addFlow", json!([{ "n": 2 }, { "n": 5 }])).await?;
    let gate = consumer(&rig).handle(async |job, _| {
        let children = job.get_children_values().await?;
        let sum: i64 = children.values().chain([&job.data()["n"]]).filter_map(Value::as_i64).sum();
        job.set_return_value(sum);
        anyhow::Ok(())
    });
    let service = Service::start(gate).await?;
    assert_eq!(until_job(&rig, parent.as_str().unwrap(), "completed").await?["returnvalue"], 7);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_job_scheduler_goes_on_after_its_job_was_given_back() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.ask("repeat", json!({ "every": 50 })).await?;
    let gate = consumer(&rig).handle(async |_, cx| {
        cx.stopping().cancelled().await;
        cx.checkpoint()
    });
    let leaving = Service::start(gate).await?;
    leaving.holds(1).await?;
    leaving.stop().await?;

    let (ran, mut runs) = tokio::sync::mpsc::unbounded_channel();
    let gate = consumer(&rig).handle(async move |job, _| ran.send(job.id().to_owned()));
    let (successor, mut ids) = (Service::start(gate).await?, std::collections::HashSet::new());
    for _ in 0..4 {
        assert!(ids.insert(patiently("the next run", runs.recv()).await?));
    }
    successor.stop().await?;
    assert_eq!(rig.leftovers().await?.dead_lettered, 0);
    Ok(())
}

#[tokio::test]
async fn a_job_scheduler_goes_on_after_its_job_failed() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.ask("repeat", json!({ "every": 50 })).await?;
    let (ran, mut runs) = tokio::sync::mpsc::unbounded_channel();
    let gate = consumer(&rig)
        .handle(async move |job, _| ran.send(job.id().to_owned()).ok().and(None::<()>).ok_or("no"));
    let service = Service::start(gate).await?;
    assert_ne!(patiently("a run", runs.recv()).await?, patiently("the next", runs.recv()).await?);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_handler_can_put_its_job_off() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.publish(&jobs([0])).await?;
    let gate = consumer(&rig).handle(async |job, cx| {
        cx.stopping().cancelled().await;
        job.move_to_delayed(job.timestamp() + 600_000).await
    });
    let service = Service::start(gate).await?;
    service.holds(1).await?;
    service.stop().await?;
    until_job(&rig, 1, "delayed").await?;
    rig.ensure_unharmed().await
}

#[tokio::test]
async fn a_loop_of_ones_own_takes_jobs_from_the_stream() -> Result<()> {
    let rig = Rigged::new().await?;
    rig.publish(&jobs([0; 2])).await?;
    let (gate, mut deliveries) = consumer(&rig).stream();
    let service = Service::start(gate).await?;
    patiently("a job", deliveries.next()).await?.unwrap().ack();
    let unsettled = patiently("a job", deliveries.next()).await?;
    service.tracker.shut_down();
    assert!(deliveries.next().await.is_none());
    drop(unsettled);
    service.stop().await?;
    until_job(&rig, 1, "completed").await?;
    until_job(&rig, 2, "waiting").await.map(drop)
}
