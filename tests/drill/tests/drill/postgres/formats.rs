use futures_util::future::try_join_all;

use super::*;

/// Every later release must open these tables, so the file never changes.
const FORMAT_1: &str = include_str!("format-1.sql");

#[tokio::test]
async fn tables_in_format_1_open() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    database.execute(FORMAT_1).await?;
    let (outbox, keys) =
        (Outbox::new("outbox_1")?, Idempotency::new(database.pool.clone(), "keys_1")?);
    tokio::try_join!(outbox.migrate(&database.pool), keys.migrate())?;

    outbox.enqueue(&mut *database.pool.acquire().await?, Event::new("orders", "7", "paid")).await?;
    let service = Service::start(published.by(outbox.relay(database.pool.clone()))).await?;
    published.reaches(2).await?;
    service.stop().await?;
    assert_eq!(published.texts(), ["packed", "paid"]);
    let packed = lock(&published.0).remove(0);
    assert_eq!((packed.attempt(), packed.headers().next()), (3, Some(("type", "order"))));
    assert_eq!(packed.message_id(), "3f2c1c1e-8d0b-4c57-9a53-0d4f6f1b2a77");

    let stored = keys.once_for("charge", "7", b"250", async |_| anyhow::Ok((0, String::new())));
    assert_eq!(stored.await?, (750, "EUR".to_owned()));
    Ok(())
}

#[tokio::test]
async fn many_can_migrate_at_once_and_an_odd_name_stays_a_name() -> Result<()> {
    let (database, published) = (Database::new().await?, Published::default());
    let outbox =
        Outbox::new(format!("{}.Odd\"; DROP TABLE outbox; -- {{table}} $1'", database.schema))?;
    try_join_all((0..8).map(|_| outbox.migrate(&database.pool))).await?;

    outbox.enqueue(&mut *database.pool.acquire().await?, Event::new("t", "k", "1")).await?;
    let service = Service::start(published.by(outbox.relay(database.pool.clone()))).await?;
    published.reaches(1).await?;
    assert_eq!(database.count("outbox").await?, 0);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_table_made_by_another_migration_tool_opens_under_a_new_name() -> Result<()> {
    let database = Database::new().await?;
    database.execute(Outbox::new("events")?.migrations().concat()).await?;
    database.execute("ALTER TABLE events RENAME TO renamed").await?;
    let relay = Outbox::new("renamed")?.relay(database.pool.clone());
    Service::start(Published::default().by(relay)).await?.stop().await.map(drop)
}

#[tokio::test]
async fn a_newer_table_opens_only_while_it_keeps_our_format() -> Result<()> {
    let database = Database::new().await?;
    let migrate = async || database.outbox.migrate(&database.pool).await;
    database
        .execute("ALTER TABLE outbox ADD CONSTRAINT lameduck_outbox_format_9 CHECK (true)")
        .await?;
    migrate().await?;
    database.execute("ALTER TABLE outbox DROP CONSTRAINT lameduck_outbox_format_1").await?;
    assert!(migrate().await.unwrap_err().to_string().contains("has format 9"));
    Ok(())
}

#[tokio::test]
async fn a_table_of_another_kind_is_left_alone() -> Result<()> {
    let database = Database::new().await?;
    let error = Idempotency::new(database.pool.clone(), "outbox")?.migrate().await.unwrap_err();
    assert!(error.to_string().contains("not one of lameduck's idempotency tables"), "{error}");
    Ok(())
}

#[tokio::test]
async fn the_table_refuses_headers_that_a_relay_could_not_read() -> Result<()> {
    let database = Database::new().await?;
    for headers in ["[]", "null", r#"{"a":1}"#, r#"{"a":["b"]}"#, r#"{"a":null}"#] {
        let insert = format!(
            "INSERT INTO outbox (topic, key, payload, headers) VALUES ('t', 'k', '', '{headers}')"
        );
        assert!(database.execute(insert).await.unwrap_err().to_string().contains("headers"));
    }
    Ok(())
}
