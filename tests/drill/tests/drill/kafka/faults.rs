//! Workers whose broker or settings go wrong.

use super::*;

#[tokio::test]
async fn a_commit_that_cannot_be_made_is_reported_within_the_budget() -> Result<()> {
    for frozen in [true, false] {
        let (rig, ledger) = (topic(1).await?.behind_proxy(Duration::ZERO).await?, Ledger::new()?);
        let process = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 4))).await?;
        rig.publish(&jobs([200])).await?;
        ledger.awaits(1, |_| true).await?;
        if frozen {
            rig.proxy()?.freeze(true)
        } else {
            rig.proxy()?.set_down(true)
        }
        let exit = process.terminate().await.inspect(assert_within_short_budget)?;
        assert_exit(&exit, 1, &format!("could not commit {}/0", rig.name));
    }
    Ok(())
}

#[tokio::test]
async fn a_signal_ends_a_stalled_dial_or_an_outage_cleanly() -> Result<()> {
    let rig = topic(1).await?.behind_proxy(Duration::ZERO).await?;
    let outage = "Kafka reported an error";
    promises::a_signal_ends_a_stalled_dial_or_a_redial_cleanly(&rig, rig.proxy()?, outage).await
}

#[tokio::test]
async fn a_cut_connection_repeats_nothing() -> Result<()> {
    let (rig, ledger) = (topic(1).await?.behind_proxy(Duration::ZERO).await?, Ledger::new()?);
    let process = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    rig.publish(&jobs([50; 20])).await?;
    ledger.awaits(1, |entry| entry.done).await?;
    rig.proxy()?.cut();
    commits_reach(&rig, &[20]).await?;
    assert_exit(&process.terminate().await?, 0, "finished 20");
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() -> Result<()> {
    let rig = topic(1).await?;
    let (url, name) = (&*rig.url, &*rig.name);
    let cases = [
        [url, "missing", name, "the topic \"missing\""],
        [url, "no spaces", name, "the topic \"no spaces\""],
        [url, name, " ", "group.id is not set"],
        ["", name, name, "bootstrap.servers is not set"],
    ];
    promises::bad_settings_are_named("kafka", &cases).await?;
    let rig = rig.set("enable.auto.commit", true);
    assert_exit(&refusal(&rig.arguments(), 1).await?, 1, "enable.auto.commit=true would commit");
    Ok(())
}
