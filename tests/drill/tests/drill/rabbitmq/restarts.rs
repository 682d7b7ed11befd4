use drill::{Drill, Load};

use super::*;

async fn roll(kind: Kind) -> Result<()> {
    let _broker = share_broker().await;
    for load in [Load::Backlog, Load::Steady] {
        let direct = Rigged::new(kind).await?;
        let delayed = Rigged::new(kind).await?.behind_proxy(ROUND_TRIP).await?;
        let drill = Drill { load, ..drill(5) };
        let (direct, delayed) =
            tokio::try_join!(drill.run(&direct, |_| ()), drill.run(&delayed, |_| ()))?;
        direct.ensure_perfect()?;
        delayed.ensure_perfect()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_quorum_queue_loses_and_repeats_nothing() -> Result<()> {
    roll(Kind::Quorum).await
}

#[tokio::test]
async fn a_classic_queue_loses_and_repeats_nothing() -> Result<()> {
    roll(Kind::Classic).await
}

#[tokio::test]
async fn kills_and_missed_deadlines_lose_nothing() -> Result<()> {
    let _broker = share_broker().await;
    assert_cut_work_is_not_lost(async || Rigged::new(Kind::Quorum).await).await?;
    assert_cut_work_is_not_lost(async || Rigged::new(Kind::Classic).await).await
}

#[tokio::test]
async fn both_kinds_of_queue_conform() -> Result<()> {
    let _broker = share_broker().await;
    let source = |rig: &Rigged| Queue::connect(&rig.url, &rig.name);
    let adapter = Adapter { source, id, redelivers: true };
    for kind in [Kind::Quorum, Kind::Classic] {
        adapter.conforms(async || Rigged::new(kind).await?.behind_proxy(ROUND_TRIP).await).await?;
    }
    Ok(())
}
