use drill::{Ledger, Process, Rig};

use super::*;

#[tokio::test]
async fn lost_connections_are_redialled_and_the_relay_listens_again() -> Result<()> {
    let (mut database, published) = (Database::new().await?, Published::default());
    let proxy = database.behind_proxy().await?;
    let service = Service::start(published.by(relay(&database)?.poll_interval(NEVER))).await?;
    until_listening(&database, 1).await?;

    proxy.set_down(true);
    until_listening(&database, 0).await?;
    database.enqueue([("k", "while down")]).await?;
    proxy.set_down(false);
    until_listening(&database, 1).await?;
    until_count(&database, WAITING, 0).await?;
    database.enqueue([("k", "after")]).await?;
    published.reaches(2).await?;
    assert_eq!(published.texts(), ["while down", "after"]);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn an_idle_relay_leaves_cleanly_when_the_database_is_frozen() -> Result<()> {
    let (mut database, ledger) = (Database::new().await?, Ledger::new()?);
    let proxy = database.behind_proxy().await?;
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, &database, 1))).await?;
    proxy.freeze(true);
    assert_exit(&process.terminate().await?, 0, "clean stop");
    Ok(())
}

#[tokio::test]
async fn a_batch_that_cannot_be_marked_makes_the_exit_unclean_and_stays() -> Result<()> {
    let (mut database, ledger) = (Database::new().await?, Ledger::new()?);
    let proxy = database.behind_proxy().await?;
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, &database, 1))).await?;
    database.publish(&jobs([2_000])).await?;
    ledger.awaits(1, |entry| !entry.done).await?;
    proxy.freeze(true);
    ledger.awaits(1, |entry| entry.done).await?;

    let exit = process.terminate().await?;
    assert_exit(&exit, 1, "row 1");
    assert_within_short_budget(&exit);
    assert_eq!(database.count(WAITING).await?, 1);
    Ok(())
}

#[tokio::test]
async fn what_retrying_cannot_mend_is_refused_at_start_up() -> Result<()> {
    let database = Database::new().await?;
    let mut url = url::Url::parse(&database.url)?;
    url.set_password(Some("hunter2")).unwrap();
    let tls = PgPool::connect_lazy(&format!("{}&sslmode=verify-full", database.url))?;
    for (relay, named) in [
        (database.outbox.relay(tls), "TLS"),
        (database.outbox.relay(PgPool::connect_lazy(url.as_str())?), "password authentication"),
        (Outbox::new("other")?.relay(database.pool.clone()), "\"other\" is missing"),
        (relay(&database)?.batch_size(0), "batch_size is 0"),
        (relay(&database)?.timeout(Duration::MAX), "timeout is"),
        (relay(&database)?.poll_interval(Duration::ZERO), "poll_interval is 0ns"),
    ] {
        let refusal =
            Service::start(Published::default().by(relay)).await.err().unwrap().to_string();
        assert!(refusal.contains(named) && !refusal.contains("hunter2"), "{refusal}");
    }
    Ok(())
}
