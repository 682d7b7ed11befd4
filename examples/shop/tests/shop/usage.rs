//! Repeats, bad input, an outage, the schedule, the metrics and the budget.

use std::time::Duration;

use anyhow::{Context, Result};
use drill::{Proxy, patiently};
use lameduck_postgres::Event;
use shop::GRACE_PERIOD;

use crate::{
    books::UNCHARGED,
    callers::{Api, Call},
    deployment::Deployment,
    replica::Balancers,
};

#[tokio::test]
async fn repeats_and_bad_input_change_no_account_and_show_in_the_metrics() -> Result<()> {
    let (deployment, balancers) = (Deployment::new().await?, Balancers::start().await?);
    let (replica, callers) = (balancers.add_replica(&deployment).await?, balancers.callers()?);
    let call = Call { number: 1, api: Api::Http, cents: 250 };
    let order = callers.place(call).await?;
    assert_eq!(callers.place(Call { api: Api::Grpc, ..call }).await?, order);
    for (api, cents, refusal) in [
        (Api::Http, 999, "409 Conflict"),
        (Api::Grpc, 999, "first used for another order"),
        (Api::Http, 0, "400 Bad Request"),
        (Api::Grpc, -5, "cents must be"),
    ] {
        let error = callers.place(Call { api, cents, ..call }).await.unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
    }

    // The charge comes again, as after a crash, and so does a message that is no order.
    let database = &deployment.database;
    let events = [serde_json::to_string(&order)?, "pears".to_owned()];
    let events = events.map(|body| Event::new("charges", "again", body));
    database.outbox.enqueue_all(&mut *database.pool.acquire().await?, &events).await?;
    let settled = |outcome, count| {
        format!("lameduck_messages_total{{gate=\"charges\",outcome=\"{outcome}\"}} {count}\n")
    };
    let expected = [
        settled("acked", 2),
        settled("dead_lettered", 1),
        "lameduck_handler_duration_seconds_bucket{gate=\"charges\",le=\"+Inf\"} 3\n".to_owned(),
        "lameduck_messages_total{gate=\"cleanup\",outcome=\"acked\"}".to_owned(),
    ];
    let (admin, mut metrics) = (replica.instance.probes.address, String::new());
    let scraping = async {
        while !expected.iter().all(|line| metrics.contains(line)) {
            metrics = callers.get(admin, "/metrics").await?;
        }
        anyhow::Ok(())
    };
    patiently("the metrics", scraping).await.context(metrics)??;
    assert_eq!(callers.get(admin, "/livez").await?, "alive\n");

    replica.stop().await?;
    assert_eq!((deployment.orders().await?, deployment.charged_cents().await?), (vec![order], 250));
    assert_eq!(deployment.delete_queues().await?, (0, 1));
    Ok(())
}

#[tokio::test]
async fn an_order_placed_while_rabbitmq_is_down_is_charged_once_it_is_back() -> Result<()> {
    let (mut deployment, balancers) = (Deployment::new().await?, Balancers::start().await?);
    let (proxy, url) = Proxy::before(&deployment.amqp_url, Duration::ZERO).await?;
    deployment.amqp_url = url;
    let (replica, callers) = (balancers.add_replica(&deployment).await?, balancers.callers()?);
    callers.place(Call { number: 1, api: Api::Http, cents: 100 }).await?;
    deployment.runs_out_of(UNCHARGED).await?;

    proxy.set_down(true);
    callers.place(Call { number: 2, api: Api::Grpc, cents: 20 }).await?;
    replica.instance.process.logs("the publisher refused rows").await?;
    proxy.set_down(false);
    deployment.runs_out_of(UNCHARGED).await?;

    replica.stop().await?;
    assert_eq!(deployment.charged_cents().await?, 120);
    deployment.delete_queues().await.map(drop)
}

#[tokio::test]
async fn the_schedule_deletes_only_orders_that_were_charged_long_ago() -> Result<()> {
    const ORDERS: &str = "
        INSERT INTO orders (customer, cents, charged_at)
        SELECT 'old', 1, now() - interval '91 days' FROM generate_series(1, 2500)
        UNION ALL VALUES ('recent', 1, now() - interval '89 days'), ('unpaid', 1, NULL)";
    let deployment = Deployment::new().await?;
    deployment.database.execute(ORDERS).await?;
    deployment.set_up().await?; // A second run changes nothing.

    let replica = Balancers::start().await?.add_replica(&deployment).await?;
    deployment.runs_out_of("orders WHERE customer = 'old'").await?;
    replica.stop().await?;
    assert_eq!(deployment.database.count("orders").await?, 2);
    deployment.delete_queues().await.map(drop)
}

#[tokio::test]
async fn the_manifest_allows_the_time_that_the_process_budgets_for() -> Result<()> {
    let manifest = include_str!("../../kubernetes.yaml");
    let grace = format!("terminationGracePeriodSeconds: {}\n", GRACE_PERIOD.as_secs());
    assert!(manifest.contains(&grace), "the manifest lacks {grace}");
    for other_claim in ["preStop:", "SHUTDOWN_DRAIN_TIMEOUT_MS", "SHUTDOWN_CLOSE_TIMEOUT_MS"] {
        assert!(!manifest.contains(other_claim), "{other_claim} changes the budget");
    }

    // A tenth of the grace period is for closing, and 2 s are to spare.
    let deadline = GRACE_PERIOD - GRACE_PERIOD / 10 - Duration::from_secs(2);
    let deployment = Deployment::new().await?;
    let exit = Balancers::start().await?.add_replica(&deployment).await?.stop().await?;
    assert!(exit.log.contains(&format!("deadline={deadline:?}")), "{}", exit.log);
    deployment.delete_queues().await.map(drop)
}
