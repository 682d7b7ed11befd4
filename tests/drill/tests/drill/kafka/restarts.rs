use drill::{Drill, Load};
use promises::Adapter;

use super::*;

async fn roll(protocol: Protocol) -> Result<()> {
    promises::restarts_are_perfect(async |delay| {
        let rig = Topic::new(12, protocol).await?;
        match delay {
            Some(round_trip) => rig.behind_proxy(round_trip).await,
            None => Ok(rig),
        }
    })
    .await
}

#[tokio::test]
async fn eager_rebalances_repeat_nothing() -> Result<()> {
    roll(Protocol::Eager).await
}

#[tokio::test]
async fn cooperative_rebalances_repeat_nothing() -> Result<()> {
    roll(Protocol::Cooperative).await
}

#[tokio::test]
async fn the_consumer_protocol_repeats_nothing() -> Result<()> {
    roll(Protocol::Consumer).await
}

#[tokio::test]
async fn a_few_hot_keys_keep_their_order_across_processes() -> Result<()> {
    let mut rig = topic(12).await?;
    rig.keys = 30;
    let drill = Drill { load: Load::Backlog, job_millis: 5..=60, ..drill(4) };
    drill.run(&rig, |_| ()).await?.ensure_perfect()
}

#[tokio::test]
async fn kills_and_missed_deadlines_lose_nothing() -> Result<()> {
    let rig = async || Ok(Topic::new(12, Protocol::Cooperative).await?.for_kills());
    assert_cut_work_is_not_lost(rig).await
}

#[tokio::test]
async fn it_conforms() -> Result<()> {
    Adapter { source: topics, id, redelivers: true }.conforms(async || topic(1).await).await
}
