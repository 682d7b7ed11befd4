use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lameduck::CancellationToken;

use super::*;

#[tokio::test]
async fn a_commit_wakes_the_relay_and_a_rollback_publishes_nothing() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let service = Service::start(published.by(relay(&database)?.poll_interval(NEVER))).await?;
    until_listening(&database, 1).await?;

    let mut tx = database.pool.begin().await?;
    database.outbox.enqueue(&mut tx, Event::new("orders", "7", "never")).await?;
    tx.rollback().await?;
    let event = Event::new("it's", "\"7\" é", [0, 255]).header("b", "\\\"").header("a", "");
    let mut tx = database.pool.begin().await?;
    database.outbox.enqueue(&mut tx, event).await?;
    tx.commit().await?;

    published.reaches(1).await?;
    assert_eq!(service.stop().await?.gates[0].summary.finished, 1);
    let record = lock(&published.0).remove(0);
    assert_eq!(
        (record.topic(), record.key(), record.payload()),
        ("it's", "\"7\" é", &[0, 255][..])
    );
    assert_eq!(Vec::from_iter(record.headers()), [("a", ""), ("b", "\\\"")]);
    assert_eq!((record.attempt(), record.message_id().len()), (1, 36));
    assert!(record.created_at().elapsed()? < NEVER);
    assert_eq!(database.count(WAITING).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_poll_finds_a_row_that_nothing_announced() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let service = Service::start(published.by(relay(&database)?)).await?;
    until_listening(&database, 1).await?;
    database.execute("INSERT INTO outbox (topic, key, payload) VALUES ('t', 'k', 'quiet')").await?;
    published.reaches(1).await?;
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_refused_row_holds_back_only_its_own_key() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    // The held rows fill many windows, both by age and by key.
    database.enqueue((0..300).map(|n| ("b", format!("b{n}")))).await?;
    database.enqueue((0..100).map(|n| (["a", "c"][n % 2], n))).await?;

    let (mended, broker) = (Arc::new(AtomicBool::new(false)), published.clone());
    let works = Arc::clone(&mended);
    let brief = Duration::from_millis(20);
    let relay = relay(&database)?.batch_size(20).poll_interval(brief).backoff(brief, brief);
    let service = Service::start(relay.publish(async move |record| {
        anyhow::ensure!(text(&record) != "b3" || works.load(SeqCst), "too\0 large");
        broker.confirm(record)
    }))
    .await?;

    until_count(&database, WAITING, 297).await?;
    until_count(&database, "outbox WHERE failures > 2 AND last_error = 'too large'", 1).await?;
    assert_eq!(database.count("outbox WHERE published_at IS NULL AND key = 'b'").await?, 297);

    mended.store(true, SeqCst);
    published.reaches(400).await?;
    service.stop().await?;
    let held: Vec<_> = published.texts().into_iter().filter(|text| text.starts_with('b')).collect();
    assert_eq!(held, Vec::from_iter((0..300).map(|n| format!("b{n}"))));
    assert_eq!(published.texts().len(), 400);
    Ok(())
}

#[tokio::test]
async fn a_panic_and_a_timeout_are_refusals_and_a_deleted_row_frees_its_key() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    database.enqueue([("a", "panic"), ("a", "after"), ("b", "hang"), ("c", "fine")]).await?;
    let (broker, brief) = (published.clone(), Duration::from_millis(50));
    let relay = relay(&database)?.timeout(brief).poll_interval(brief).backoff(NEVER, NEVER);
    let service = Service::start(relay.publish(async move |record| match text(&record) {
        "panic" => panic!("no route"),
        "hang" => std::future::pending().await,
        _ => broker.confirm(record),
    }))
    .await?;

    let reasons = "outbox WHERE last_error IN ('panicked: no route', 'timed out after 50ms')";
    until_count(&database, reasons, 2).await?;
    assert_eq!(published.texts(), ["fine"]);
    database.execute("DELETE FROM outbox WHERE payload = 'panic'").await?;
    published.reaches(2).await?;
    assert_eq!(database.count("outbox WHERE failures = 1").await?, 1);
    service.stop().await.map(drop)
}

/// Row 1 commits late, while another relay has row 2. Taking 1 and 3 would let 3 overtake 2.
#[tokio::test]
async fn a_row_that_commits_late_lets_no_other_overtake() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let mut late = database.pool.begin().await?;
    database.outbox.enqueue(&mut late, Event::new("jobs", "k", "1")).await?;
    database.enqueue([("k", "2")]).await?;

    let (confirm, broker) = (CancellationToken::new(), published.clone());
    let confirmed = confirm.clone();
    let slow = Service::start(relay(&database)?.timeout(NEVER).publish(async move |record| {
        confirmed.cancelled().await;
        broker.confirm(record)
    }))
    .await?;
    slow.holds(1).await?;
    database.enqueue([("k", "3"), ("other", "x")]).await?;
    late.commit().await?;

    let peer = Service::start(published.by(relay(&database)?)).await?;
    until_count(&database, WAITING, 2).await?;
    assert_eq!(database.count(&format!("{WAITING} AND payload IN ('2', '3')")).await?, 2);
    confirm.cancel();
    published.reaches(4).await?;
    assert_eq!(published.texts()[2..], ["2", "3"]);
    tokio::try_join!(slow.stop(), peer.stop()).map(drop)
}

#[tokio::test]
async fn old_published_rows_are_pruned_and_no_others() -> Result<()> {
    let database = Database::new().await?;
    let rows = "
        INSERT INTO outbox (topic, key, payload, published_at)
        SELECT 't', 'old', '', now() - interval '25 hours' FROM generate_series(1, 6000);
        INSERT INTO outbox (topic, key, payload, created_at, published_at, retry_at) VALUES
            ('t', 'recent', '', '2001-01-01', now() - interval '23 hours', NULL),
            ('t', 'waiting', '', '2001-01-01', NULL, 'infinity')";
    database.execute(rows).await?;
    let service = Service::start(Published::default().by(relay(&database)?)).await?;
    until_count(&database, "outbox WHERE key = 'old'", 0).await?;
    assert_eq!(database.count("outbox").await?, 2);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_pool_of_one_connection_is_enough() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let pool =
        sqlx::postgres::PgPoolOptions::new().max_connections(1).connect_lazy(&database.url)?;
    let service = Service::start(published.by(database.outbox.relay(pool))).await?;
    until_listening(&database, 1).await?;
    database.enqueue([("k", "1")]).await?;
    published.reaches(1).await?;
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_bad_event_is_refused_and_the_transaction_goes_on() -> Result<()> {
    let database = Database::new().await?;
    let mut tx = database.pool.begin().await?;
    for (event, named) in [
        (Event::new("t", "", ""), "key has 0 bytes"),
        (Event::new("t", "k".repeat(1025), ""), "key has 1025 bytes"),
        (Event::new("t\0", "k", ""), "topic has a NUL"),
        (Event::new("t", "k", "").header("h", "\0"), "header has a NUL"),
        (Event::new("t", "k", vec![0; (64 << 20) + 1]), "payload is 67108865"),
    ] {
        let error = database.outbox.enqueue(&mut tx, event).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    database.outbox.enqueue(&mut tx, Event::new("t", "k".repeat(1024), "")).await?;
    tx.commit().await?;
    assert_eq!(database.count("outbox").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_relay_rests_between_batches_while_nothing_is_confirmed() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    database.enqueue((0..1_000).map(|n| (n, n))).await?;
    let (calls, broker) = (Arc::new(Mutex::new(Vec::new())), published.clone());
    let (times, brief) = (Arc::clone(&calls), Duration::from_millis(1));
    let relay = relay(&database)?.batch_size(100).backoff(brief, brief);
    let service = Service::start(relay.publish(async move |record| {
        lock(&times).push(std::time::Instant::now());
        anyhow::ensure!(lock(&times).len() > 400, "the broker is down");
        broker.confirm(record)
    }))
    .await?;
    published.reaches(1_000).await?;
    let outage = Vec::from(&lock(&calls)[..=400]);
    assert!(outage[400] - outage[0] >= Duration::from_millis(50 + 100 + 200 + 400));
    service.stop().await.map(drop)
}
