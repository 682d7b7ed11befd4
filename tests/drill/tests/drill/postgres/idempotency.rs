use drill::{Drill, Stop};
use futures_util::future::try_join_all;
use lameduck::CancellationToken;

use super::*;

async fn set_up() -> Result<(Database, Idempotency)> {
    let database = Database::new().await?;
    database.execute("CREATE TABLE charges (id serial)").await?;
    let keys = Idempotency::new(database.pool.clone(), "keys")?;
    keys.migrate().await?;
    Ok((database, keys))
}

/// Returns the new charge's id.
async fn charge(tx: &mut sqlx::PgConnection) -> Result<i32> {
    Ok(sqlx::query_scalar("INSERT INTO charges DEFAULT VALUES RETURNING id").fetch_one(tx).await?)
}

#[tokio::test]
async fn the_balance_is_exact_after_kills() -> Result<()> {
    let _broker = crate::rabbitmq::share_broker().await;
    let charged = drill::postgres::charge(&Drill { stop: Stop::Kill, ..drill(4) }).await?;
    charged.show()?;
    assert!(charged.figures.cut > 0, "{charged:?}");
    Ok(())
}

#[tokio::test]
async fn a_repeat_gets_the_stored_result_and_scopes_do_not_share_keys() -> Result<()> {
    let (database, keys) = set_up().await?;
    assert_eq!(keys.once("charge", "a", charge).await?, 1);
    assert_eq!(keys.once("charge", "a", charge).await?, 1);
    assert_eq!(keys.once("charge", "A", charge).await?, 2);
    assert_eq!(keys.once("refund", "a", charge).await?, 3);
    assert_eq!(database.count("charges").await?, 3);
    let odd = async || keys.once("odd", "'", async |_| anyhow::Ok("\0\"é".to_owned())).await;
    assert_eq!([odd().await?, odd().await?], ["\0\"é"; 2]);
    Ok(())
}

#[tokio::test]
async fn concurrent_repeats_wait_for_the_first_at_every_isolation_level() -> Result<()> {
    for level in ["read committed", "repeatable read", "serializable"] {
        let (database, _) = set_up().await?;
        let options = database.url.parse::<sqlx::postgres::PgConnectOptions>()?;
        let options = options.options([("default_transaction_isolation", level)]);
        let keys = Idempotency::new(PgPool::connect_lazy_with(options), "keys")?;
        let blocked = format!(
            "pg_stat_activity WHERE application_name = '{}' AND wait_event_type = 'Lock'",
            database.schema
        );
        let call = async |_| {
            let work = async |tx: &mut _| {
                until_count(&database, &blocked, 7).await?;
                charge(tx).await
            };
            keys.once("charge", "a", work).await
        };
        assert_eq!(try_join_all((0..8).map(call)).await?, [1; 8], "{level}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_or_a_cancellation_writes_nothing_and_frees_the_key() -> Result<()> {
    let (database, keys) = set_up().await?;
    let failing = keys.once("charge", "a", async |tx| {
        charge(tx).await.and(Err::<(), _>(anyhow::anyhow!("declined")))
    });
    assert_eq!(failing.await.unwrap_err().to_string(), "declined");

    let swallowing = keys.once("charge", "a", async |tx| {
        charge(tx).await?;
        anyhow::Ok(sqlx::query("SELECT 1 / 0").execute(tx).await.is_ok())
    });
    assert!(swallowing.await.is_err());

    let cancel = CancellationToken::new();
    let cancelled = keys.once("charge", "a", async |tx| {
        charge(tx).await?;
        cancel.cancel();
        std::future::pending::<Result<()>>().await
    });
    assert!(cancel.run_until_cancelled(cancelled).await.is_none());

    assert_eq!(keys.once("charge", "a", charge).await?, 4);
    assert_eq!(database.count("charges").await?, 1);
    Ok(())
}

#[tokio::test]
async fn an_expired_key_runs_again_and_is_pruned_unasked() -> Result<()> {
    let (database, keys) = set_up().await?;
    let keys = keys.expire_after(Duration::from_secs(3_600))?;
    keys.once("charge", "a", charge).await?;
    keys.once("charge", "b", charge).await?;
    let in_an_hour = "keys WHERE expires_at - now() BETWEEN '58 minutes' AND '1 hour'";
    assert_eq!(database.count(in_an_hour).await?, 2);

    database.execute("UPDATE keys SET expires_at = expires_at - interval '1 hour'").await?;
    for _ in 0..100 {
        assert_eq!(keys.once("charge", "a", charge).await?, 3);
    }
    assert_eq!(database.count("keys").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_key_that_is_reused_for_another_request_is_refused() -> Result<()> {
    let (_database, keys) = set_up().await?;
    assert_eq!(keys.once_for("charge", "a", b"250", charge).await?, 1);
    assert_eq!(keys.once_for("charge", "a", b"250", charge).await?, 1);
    let error = keys.once_for("charge", "a", b"900", charge).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Error::KeyReused)), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_bad_key_or_result_is_refused_and_nothing_is_written() -> Result<()> {
    let (database, keys) = set_up().await?;
    for key in ["", "\0", &"k".repeat(1025)] {
        let error = keys.once("charge", key, charge).await.unwrap_err();
        assert!(error.to_string().contains("an idempotency key has"), "{error}");
    }
    let not_json = keys.once("charge", "a", async |tx| charge(tx).await.map(|_| f64::NAN));
    assert!(not_json.await.unwrap_err().to_string().contains("read back as f64"));
    assert_eq!(database.count("charges").await?, 0);

    // Text that does not compress, so that it takes its full size in the index.
    let longest = || String::from_iter((0..1024).map(|_| fastrand::alphanumeric()));
    keys.once(&longest(), &longest(), charge).await?;
    assert!(keys.expire_after(Duration::ZERO).unwrap_err().to_string().contains("expire_after"));
    Ok(())
}

#[tokio::test]
async fn a_repeat_outwaits_the_lock_timeout_and_one_that_is_dropped_keeps_nothing() -> Result<()> {
    let (database, first) = set_up().await?;
    let pool =
        sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    let keys = Idempotency::new(pool, "keys")?;
    let waiting = format!(
        "pg_stat_activity WHERE application_name = '{}' AND wait_event_type = 'Lock'",
        database.schema
    );
    let (give_up, claimed) = (CancellationToken::new(), CancellationToken::new());
    let holder = first.once("charge", "a", async |tx| {
        claimed.cancel();
        until_count(&database, &waiting, 1).await?;
        // The same backend, in a later turn.
        let turn = format!("{waiting} AND xact_start > backend_start + interval '1 second'");
        until_count(&database, &turn, 1).await?;
        give_up.cancel();
        until_count(&database, &waiting, 0).await?;
        keys.once("charge", "b", charge).await?;
        charge(tx).await
    });
    let repeat = async {
        claimed.cancelled().await;
        give_up.run_until_cancelled(keys.once("charge", "a", charge)).await
    };
    let (charged, repeat) = tokio::join!(holder, repeat);
    assert!(charged? == 2 && repeat.is_none(), "{repeat:?}");
    Ok(())
}

#[tokio::test]
async fn the_server_watches_a_holder_and_the_handler_keeps_its_own_lock_timeout() -> Result<()> {
    let (database, _) = set_up().await?;
    let pool =
        sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&database.url).await?;
    sqlx::query("SET lock_timeout = '7s'").execute(&pool).await?;
    let settings = async |connection: &mut sqlx::PgConnection| -> Result<String> {
        let sql = "SELECT string_agg(setting, ' ' ORDER BY name) FROM pg_settings
            WHERE name IN ('lock_timeout', 'tcp_keepalives_idle', 'tcp_user_timeout')";
        Ok(sqlx::query_scalar(sql).fetch_one(connection).await?)
    };
    let before = settings(&mut *pool.acquire().await?).await?;
    let keys = Idempotency::new(pool.clone(), "keys")?;
    assert_eq!(keys.once("show", "a", settings).await?, "7000 15 30000");
    assert_eq!(settings(&mut *pool.acquire().await?).await?, before);
    Ok(())
}
