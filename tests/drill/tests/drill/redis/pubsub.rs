use drill::rigs::redis::Channel as Rigged;
use lameduck_redis::Channel;

use super::*;

#[tokio::test]
async fn a_channel_and_a_pattern_conform() -> Result<()> {
    let sources: [fn(&Rigged) -> Channel; 2] = [
        |rig| Channel::connect(&rig.route.url, &rig.name),
        |rig| {
            Channel::connect(format!("{}?protocol=3", rig.route.url), rig.name.clone() + "*")
                .pattern()
        },
    ];
    for (server, source) in SERVERS.into_iter().zip(sources) {
        let adapter = Adapter { source, id: |job| id_in(job.body()), redelivers: false };
        adapter.conforms(async || Rigged::new(server, Some(ROUND_TRIP)).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_subscriber_finishes_all_that_it_was_sent() -> Result<()> {
    promises::restarts_are_perfect(async |delay| Rigged::new(REDIS, delay).await).await
}

#[tokio::test]
async fn what_the_deadline_cuts_is_reported_lost() -> Result<()> {
    promises::what_the_deadline_cuts_is_reported_lost(&Rigged::new(REDIS, None).await?).await
}

#[tokio::test]
async fn an_outage_does_not_hold_the_exit() -> Result<()> {
    let proxied = async || Rigged::new(REDIS, PROXIED).await;
    promises::an_outage_does_not_hold_the_exit(proxied, |rig| rig.route.proxy(), "no connection")
        .await
}

#[tokio::test]
async fn a_lost_connection_is_redialled_and_what_had_arrived_is_finished() -> Result<()> {
    let (rig, ledger) = (Rigged::new(REDIS, PROXIED).await?, Ledger::new()?);
    let process = Process::start(&mut worker(&ledger, &rig, 1)).await?;
    rig.publish(&jobs([100; 3])).await?;
    ledger.awaits(1, |entry| entry.done).await?;
    rig.route.proxy()?.cut();
    process.logs("no connection").await?;
    ledger.awaits(3, |entry| entry.done).await?;
    while rig.copies() == Some(3) {
        rig.publish(&["3 0".into()]).await?;
    }
    assert_exit(&process.terminate().await?, 0, "finished 4 and");
    Ok(())
}
