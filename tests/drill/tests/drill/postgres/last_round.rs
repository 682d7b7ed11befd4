//! A relay that is ordered after another gate, when its last round cannot do its job.

use lameduck::{BoxError, Lameduck, Report, ShutdownGate, ShuttingDown};

use super::*;

/// A gate that owes something for as long as this says so.
struct Api<Busy>(Busy);

impl<Busy: Fn() -> bool + Send + Sync + 'static> ShutdownGate for Api<Busy> {
    async fn pause(&self) -> Result<(), BoxError> {
        Ok(())
    }

    fn active_count(&self) -> usize {
        self.0().into()
    }

    async fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

async fn assert_reported(service: Service, reason: &str) -> Result<Report> {
    service.tracker.shut_down();
    let report = service.report().await?;
    let error = report.gates[0].error.as_deref().unwrap_or_default();
    assert!(error.contains("the last round failed") && error.contains(reason), "{report}");
    assert_eq!(report.exit_code(), 1);
    Ok(report)
}

#[tokio::test]
async fn a_row_that_the_publisher_leaves_to_a_peer_is_no_failure_and_holds_nothing() -> Result<()> {
    let (database, declined) = (Database::new().await?, Seen::default());
    let (duck, seen) = (Lameduck::embedded().build()?, declined.clone());
    let gate = relay(&database)?.publish(async move |_| {
        seen.note(0);
        Err(ShuttingDown)
    });
    duck.add("relay", gate).after("test");
    // So that the first call comes before the relay is paused.
    let service = Service::start_with(duck, Api(move || declined.sorted().is_empty())).await?;
    service.tracker.shut_down();
    database.enqueue([("k", "1")]).await?;

    let report = service.stop().await?;
    assert!(report.gates[0].summary.returned <= 3, "{report}");
    assert_eq!(database.count(&format!("{WAITING} AND failures = 0")).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_database_that_does_not_answer_is_reported_long_before_the_deadline() -> Result<()> {
    let (mut database, duck) = (Database::new().await?, Lameduck::embedded().build()?);
    let proxy = database.behind_proxy().await?;
    duck.add("relay", Published::default().by(relay(&database)?)).after("test");
    let service = Service::start_with(duck, Api(|| false)).await?;
    proxy.freeze(true);
    let report = assert_reported(service, "timed out").await?;
    assert!(report.phases.drain < Duration::from_secs(10), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_round_that_the_api_left_no_time_for_is_reported() -> Result<()> {
    let database = Database::new().await?;
    let duck = Lameduck::embedded().drain_timeout(Duration::from_millis(500)).build()?;
    let expiring = duck.tracker().expiring();
    duck.add("relay", Published::default().by(relay(&database)?)).after("test");
    let service = Service::start_with(duck, Api(move || !expiring.is_cancelled())).await?;
    assert_reported(service, "the deadline is too near").await.map(drop)
}
