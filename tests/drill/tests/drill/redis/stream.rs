use drill::rigs::{redis::Stream as Rigged, unique_name};
use lameduck_redis::{
    Context, Entry, Stream, Verdict,
    redis::{self, AsyncTypedCommands, Client},
};

use super::*;

const LEASE: Duration = Duration::from_secs(1);

fn source(rig: &Rigged) -> Stream {
    Stream::connect(&rig.route.url, &rig.name, GROUP).lease(rig.lease)
}

fn id(entry: &Entry) -> u64 {
    id_in(entry.get("body").unwrap())
}

async fn finish_during_the_drain(_: Entry, cx: Context) -> Result<()> {
    cx.stopping().cancelled().await;
    Ok(())
}

/// Each consumer that has entries, or is not the holder of returned ones, with their number.
async fn consumers(rig: &Rigged) -> Result<Vec<(String, usize)>> {
    let all = rig.connection.clone().xinfo_consumers(&rig.name, GROUP).await?.consumers;
    let all = all.into_iter().map(|consumer| (consumer.name, consumer.pending));
    Ok(all.filter(|(name, pending)| name != "lameduck-returned" || *pending > 0).collect())
}

/// A URL for a new user who may run all commands but these.
async fn denied(rig: &Rigged, commands: &[&str]) -> Result<String> {
    let (user, mut acl) = (unique_name(), redis::cmd("ACL"));
    acl.arg(&["SETUSER", &user, "on", ">s3cret", "~*", "+@all"]).arg(commands);
    acl.exec_async(&mut rig.connection.clone()).await?;
    Ok(as_user(&rig.route.url, &user))
}

#[tokio::test]
async fn it_conforms_on_redis_8_and_7() -> Result<()> {
    let adapter = Adapter { source, id, redelivers: true };
    let on =
        async |server| adapter.conforms(async || Rigged::new(server, Some(ROUND_TRIP)).await).await;
    tokio::try_join!(on(SERVERS[0]), on(SERVERS[1])).map(drop)
}

#[tokio::test]
async fn it_conforms_on_resp3_for_a_user_who_may_not_unblock() -> Result<()> {
    let restricted = async || {
        let mut rig = Rigged::new(REDIS, Some(ROUND_TRIP)).await?;
        let url = denied(&rig, &["-@dangerous", "-@scripting", "-xgroup"]).await?;
        rig.route.url = format!("{url}?protocol=3");
        Ok(rig)
    };
    Adapter { source, id, redelivers: true }.conforms(restricted).await
}

#[tokio::test]
async fn restarts_lose_and_repeat_nothing() -> Result<()> {
    for server in SERVERS {
        promises::restarts_are_perfect(async |delay| Rigged::new(server, delay).await).await?;
    }
    Ok(())
}

async fn leased(server: &str) -> Result<Rigged> {
    Ok(Rigged { lease: LEASE, ..Rigged::new(server, None).await? })
}

#[tokio::test]
async fn kills_and_missed_deadlines_lose_nothing() -> Result<()> {
    assert_cut_work_is_not_lost(async || leased(SERVERS[1]).await).await
}

#[tokio::test]
async fn a_long_handler_runs_once() -> Result<()> {
    let on = async |server| promises::a_long_handler_runs_once(&leased(server).await?, LEASE).await;
    tokio::try_join!(on(SERVERS[0]), on(SERVERS[1])).map(drop)
}

#[tokio::test]
async fn failing_jobs_are_kept_and_hold_up_nothing() -> Result<()> {
    promises::failing_jobs_are_kept_and_hold_up_nothing(&Rigged::new(REDIS, None).await?, 4).await
}

#[tokio::test]
async fn an_outage_does_not_hold_the_exit() -> Result<()> {
    let proxied = async || Rigged::new(REDIS, PROXIED).await;
    promises::an_outage_does_not_hold_the_exit(proxied, |rig| rig.route.proxy(), "no connection")
        .await
}

#[tokio::test]
async fn a_consumer_leaves_the_group_and_its_shutdown_spends_no_delivery() -> Result<()> {
    let rig = Rigged::new(REDIS, None).await?;
    rig.publish(&jobs([0; 3])).await?;
    let consumer = Consumer::new(source(&rig)).concurrency(1).prefetch(3);
    let service = Service::start(consumer.handle(finish_during_the_drain)).await?;
    service.holds(3).await?;
    service.stop().await?;
    assert_eq!(consumers(&rig).await?, [("lameduck-returned".into(), 2)]);

    rig.publish(&["3 0".into()]).await?;
    let (gate, mut entries) = Consumer::new(source(&rig)).stream();
    let service = Service::start(gate).await?;
    for expected in 1..=3 {
        let entry = drill::patiently("an entry", entries.next()).await?.unwrap();
        assert_eq!((id(&entry), entry.deliveries()), (expected, 1));
        entry.ack();
    }
    tokio::join!(service.stop(), entries.next()).0?;
    assert_eq!(consumers(&rig).await?, []);
    Ok(())
}

#[tokio::test]
async fn an_entry_that_a_peer_has_claimed_is_neither_renewed_nor_handed_back() -> Result<()> {
    let rig = Rigged { lease: LEASE / 5, ..Rigged::new(REDIS, None).await? };
    rig.publish(&jobs([0])).await?;
    let (gate, mut entries) = Consumer::new(source(&rig)).prefetch(1).stream();
    let service = Service::start(gate).await?;
    let entry = drill::patiently("an entry", entries.next()).await?.unwrap();
    service.tracker.shut_down();
    rig.connection.clone().xclaim(&rig.name, GROUP, "peer", 0, &[entry.id()]).await?;
    // Long enough for several renewals.
    tokio::time::sleep(rig.lease).await;
    drop((entry, entries));
    service.stop().await?;
    assert_eq!(consumers(&rig).await?, [("peer".into(), 1)]);
    Ok(())
}

#[tokio::test]
async fn a_requeued_entry_comes_again_and_a_dead_letter_is_copied() -> Result<()> {
    let (mut rig, dead) = (Rigged::new(REDIS, None).await?, unique_name());
    rig.publish(&jobs([7])).await?;
    let stream = Stream::connect_with(Client::open(&*rig.route.url)?, &rig.name, GROUP);
    let (gate, mut entries) = Consumer::new(stream.dead_letter(&dead)).stream();
    let service = Service::start(gate).await?;
    for (deliveries, verdict) in [(1, Verdict::Requeue), (2, Verdict::DeadLetter)] {
        let entry = drill::patiently("an entry", entries.next()).await?.unwrap();
        assert_eq!(entry.deliveries(), deliveries);
        entry.settle(anyhow::Ok(verdict));
    }
    tokio::join!(service.stop(), entries.next()).0?;
    let letters = rig.connection.xrange_all(&dead).await?.ids;
    assert_eq!(Vec::from_iter(letters.iter().map(|l| l.get("body"))), [Some("0 7".to_owned())]);
    assert_eq!(rig.leftovers().await?.waiting, 0);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_copied_is_not_acknowledged() -> Result<()> {
    let (mut rig, dead) = (Rigged::new(REDIS, None).await?, unique_name());
    rig.connection.set_ex(&dead, "not a stream", 600).await?;
    let consumer = Consumer::new(source(&rig).dead_letter(dead));
    let service =
        Service::start(consumer.handle(async |_, _| anyhow::Ok(Verdict::DeadLetter))).await?;
    rig.publish(&jobs([0])).await?;
    let report = service.report().await?;
    assert!(report.to_string().contains("WRONGTYPE"), "{report}");
    assert_eq!(rig.leftovers().await?.waiting, 1);
    Ok(())
}

#[tokio::test]
async fn what_a_lost_connection_stranded_does_not_wait_for_its_lease() -> Result<()> {
    let (rig, ledger) = (Rigged::new(REDIS, PROXIED).await?, Ledger::new()?);
    let process = Process::start(&mut worker(&ledger, &rig, 1)).await?;
    rig.publish(&jobs([500, 0])).await?;
    ledger.awaits(1, |_| true).await?;
    rig.route.proxy()?.cut();
    ledger.awaits(1, |entry| entry.done && entry.id == 1).await?;
    assert_exit(&process.terminate().await?, 0, "clean stop");
    assert_eq!(rig.leftovers().await?.waiting, 0);
    Ok(())
}

#[tokio::test]
async fn a_deleted_stream_fails_the_gate() -> Result<()> {
    let mut rig = Rigged::new(REDIS, None).await?;
    let service =
        Service::start(Consumer::new(source(&rig)).handle(finish_during_the_drain)).await?;
    rig.connection.del(&rig.name).await?;
    let report = service.report().await?;
    assert!(!report.is_clean() && report.to_string().contains("NOGROUP"), "{report}");
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_named_and_the_password_is_not() -> Result<()> {
    let rig = Rigged::new(REDIS, None).await?;
    let (url, name) = (rig.route.url.as_str(), rig.name.as_str());
    let cases = [
        ["redis://user:s3cret@127.0.0.1:port", name, GROUP, "the Redis URL is not valid"],
        ["", name, GROUP, "the Redis URL is not valid"],
        [&as_user(url, "nobody"), name, GROUP, "WRONGPASS"],
        [&format!("{url}/99"), name, GROUP, "DB index is out of range"],
        [&denied(&rig, &["-xclaim"]).await?, name, GROUP, "'xclaim'"],
        [url, name, "missing", "NOGROUP"],
    ];
    promises::bad_settings_are_named("redis-stream", &cases).await?;
    let no_channels = denied(&rig, &["resetchannels"]).await?;
    promises::bad_settings_are_named("redis-pubsub", &[[&no_channels, name, "", "permissions"]])
        .await?;

    let consumer = Consumer::new(source(&rig).lease(Duration::ZERO));
    let refused = Service::start(consumer.handle(finish_during_the_drain)).await;
    assert!(refused.is_err_and(|error| error.to_string().contains("lease is 0ns")));
    Ok(())
}
