use promises::Adapter;

use super::*;

async fn roll(kind: Kind, version: u8, qos: QoS) -> Result<()> {
    promises::restarts_are_perfect(async |delay| Topic::with(kind, delay, version, qos).await).await
}

#[tokio::test]
async fn a_shared_subscription_loses_and_repeats_nothing() -> Result<()> {
    let roll = |version, qos| roll(Kind::Shared, version, qos);
    tokio::try_join!(roll(5, QoS::AtLeastOnce), roll(3, QoS::ExactlyOnce), roll(5, QoS::AtMostOnce))
        .map(drop)
}

#[tokio::test]
async fn a_persistent_session_loses_and_repeats_nothing() -> Result<()> {
    let roll = |version, qos| roll(Kind::Persistent, version, qos);
    tokio::try_join!(roll(3, QoS::AtLeastOnce), roll(5, QoS::ExactlyOnce)).map(drop)
}

#[tokio::test]
async fn kills_and_missed_deadlines_lose_nothing_in_a_persistent_session() -> Result<()> {
    assert_cut_work_is_not_lost(async || Topic::new(Kind::Persistent, None).await).await
}

#[tokio::test]
async fn both_kinds_conform() -> Result<()> {
    for kind in [Kind::Shared, Kind::Persistent] {
        let adapter = Adapter { source: subscription, id, redelivers: kind == Kind::Persistent };
        adapter.conforms(async || Topic::new(kind, Some(ROUND_TRIP)).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_frozen_or_absent_broker_does_not_hold_the_exit() -> Result<()> {
    let rig = Topic::new(Kind::Shared, Some(Duration::ZERO)).await?;
    promises::a_frozen_broker_does_not_hold_the_exit(&rig, rig.route.proxy()?).await?;
    let rig = Topic::new(Kind::Shared, Some(Duration::ZERO)).await?;
    let proxy = rig.route.proxy()?;
    promises::a_signal_ends_a_stalled_dial_or_a_redial_cleanly(&rig, proxy, "no connection").await
}

#[tokio::test]
async fn what_the_deadline_cuts_is_reported_lost() -> Result<()> {
    let rig = Topic::with(Kind::Shared, None, 5, QoS::AtMostOnce).await?;
    promises::what_the_deadline_cuts_is_reported_lost(&rig).await
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() -> Result<()> {
    let url = &*drill::rigs::broker_url("MQTT_URL")?;
    let cases = [
        [&*promises::as_user(url, "nobody"), "jobs", "id", "NotAuthorized"],
        ["mqtts://me:s3cret@localhost", "jobs", "id", "the MQTT URL is not valid"],
        [url, "jobs/#/more", "id", "is not a topic filter"],
        [url, "jobs ", "id", "ends with a space"],
        [url, "jobs", " ", "needs a client id"],
    ];
    promises::bad_settings_are_named("mqtt", &cases).await
}
