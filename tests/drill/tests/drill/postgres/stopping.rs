use drill::{Drill, Ledger, Process, Signal, Stop};
use lameduck::{CancellationToken, Lameduck, Tracker};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

#[tokio::test]
async fn restarts_publish_each_row_once_and_in_order() -> Result<()> {
    drill::postgres::relay(&drill(4), 6_000).await?.show()
}

#[tokio::test]
async fn kills_lose_no_row() -> Result<()> {
    let relayed = drill::postgres::relay(&Drill { stop: Stop::Kill, ..drill(4) }, 6_000).await?;
    relayed.show()?;
    assert!(relayed.figures.repeated + relayed.figures.cut > 0, "{relayed:?}");
    Ok(())
}

/// A relay whose publisher confirms nothing before the shutdown.
fn held_until_the_drain(relay: Relay, tracker: &Tracker, broker: &Published) -> RelayGate {
    let (stopping, broker) = (tracker.stopping(), broker.clone());
    relay.timeout(NEVER).publish(async move |record| {
        stopping.cancelled().await;
        broker.confirm(record)
    })
}

#[tokio::test]
async fn the_batch_is_finished_and_no_other_is_taken() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    database.enqueue((0..25).map(|n| (n, n))).await?;
    let duck = Lameduck::embedded().build()?;
    let gate = held_until_the_drain(relay(&database)?.batch_size(10), &duck.tracker(), &published);
    let service = Service::start_with(duck, gate).await?;
    service.holds(10).await?;

    assert_eq!(service.stop().await?.gates[0].summary.finished, 10);
    assert_eq!((published.texts().len(), database.count(WAITING).await?), (10, 15));
    Ok(())
}

#[tokio::test]
async fn a_leaving_relay_wakes_the_peer_that_waits_for_its_key() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    database.enqueue([("k", 1), ("k", 2)]).await?;
    let duck = Lameduck::embedded().build()?;
    let gate = held_until_the_drain(relay(&database)?.batch_size(1), &duck.tracker(), &published);
    let leaving = Service::start_with(duck, gate).await?;
    leaving.holds(1).await?;
    let peer = Service::start(published.by(relay(&database)?.poll_interval(NEVER))).await?;
    until_listening(&database, 2).await?;

    leaving.stop().await?;
    published.reaches(2).await?;
    assert_eq!(published.texts(), ["1", "2"]);
    peer.stop().await.map(drop)
}

#[tokio::test]
async fn a_missed_deadline_marks_only_what_was_confirmed() -> Result<()> {
    let database = Database::new().await?;
    database.enqueue([("a", "fine"), ("b", "hang"), ("b", "behind")]).await?;
    let gate = relay(&database)?.timeout(NEVER).publish(async |record| match text(&record) {
        "hang" => std::future::pending().await,
        _ => anyhow::Ok(()),
    });
    let duck = Lameduck::embedded().drain_timeout(Duration::from_millis(200)).build()?;
    let service = Service::start_with(duck, gate).await?;
    service.holds(3).await?;
    service.tracker.shut_down();

    let report = service.report().await?;
    assert!(report.exit_code() == 1 && report.to_string().contains("row 2 (age"), "{report}");
    assert_eq!(database.count("outbox WHERE published_at IS NOT NULL AND key = 'a'").await?, 1);
    assert_eq!(database.count(&format!("{WAITING} AND failures = 0")).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_relay_after_an_api_publishes_what_the_last_requests_wrote() -> Result<()> {
    const REQUESTS: usize = 20;
    let (database, ledger) = (Database::new().await?, Ledger::new()?);
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = worker(&ledger, &database, 1);
    let mut process = Process::start(command.args(["--api", &address.to_string()])).await?;

    let mut callers = Vec::new();
    for job in jobs([1_000; REQUESTS]) {
        let mut caller = TcpStream::connect(address).await?;
        let head = format!("POST /work HTTP/1.1\r\nhost: shop\r\ncontent-length: {}", job.len());
        caller.write_all(format!("{head}\r\n\r\n{job}").as_bytes()).await?;
        callers.push(caller);
    }
    ledger.awaits(REQUESTS, |entry| !entry.done).await?;
    process.signal(Signal::SIGTERM)?;
    for mut caller in callers {
        let mut reply = String::new();
        patiently("a reply", caller.read_to_string(&mut reply)).await??;
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }

    assert_exit(&process.exit().await?, 0, "outbox finished 20");
    assert_eq!((database.count("outbox").await?, database.count(WAITING).await?), (20, 0));
    Ok(())
}

#[tokio::test]
async fn the_last_round_waits_for_a_peers_key_but_not_for_a_refused_or_newer_row() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let (duck, broker, pool) =
        (Lameduck::embedded().build()?, published.clone(), database.pool.clone());
    let first_done = CancellationToken::new();
    let done = first_done.clone();
    let gate = relay(&database)?.batch_size(2).poll_interval(NEVER).publish(async move |record| {
        anyhow::ensure!(text(&record) != "refused", "no such topic");
        // As another process would, for ever.
        let newer = "INSERT INTO outbox (topic, key, payload) VALUES ('t', 'new', 'newer')";
        sqlx::query(newer).execute(&pool).await?;
        done.cancel();
        broker.confirm(record)
    });
    let other = Database::new().await?;
    duck.add("last", gate).after("test");
    let service = Service::start_with(duck, Published::default().by(relay(&other)?)).await?;
    until_listening(&database, 1).await?;

    // The rows fall due without a notification, once a peer has the first.
    let mut peers_batch = database.pool.begin().await?;
    let rows = "
        INSERT INTO outbox (topic, key, payload, retry_at) VALUES ('t', 'a', 'held', 'infinity'),
            ('t', 'b', 'refused', 'infinity'), ('t', 'c', 'free', 'infinity')";
    database.execute(rows).await?;
    sqlx::query("SELECT FROM outbox WHERE key = 'a' FOR KEY SHARE")
        .execute(&mut *peers_batch)
        .await?;
    database.execute("UPDATE outbox SET retry_at = NULL").await?;

    let peer = async {
        first_done.cancelled().await;
        anyhow::Ok(peers_batch.rollback().await?)
    };
    tokio::try_join!(service.stop(), peer)?;
    assert_eq!(database.count(&format!("{WAITING} AND key IN ('a', 'c')")).await?, 0);
    assert_eq!(database.count(&format!("{WAITING} AND key = 'b' AND failures > 0")).await?, 1);
    Ok(())
}
