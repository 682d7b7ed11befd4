use axum::Router;
use lameduck_http::{Hosted, Server};
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn a_server_whose_deadline_falls_in_the_notice_is_refused() -> Result<()> {
    let duck = Lameduck::embedded().notice(Duration::from_secs(5)).build()?;
    let server = Server::new(listen().await?.0, Router::<()>::new());
    duck.add("api", server).deadline(Duration::from_secs(5));
    let report = patiently("the refusal", duck.run()).await?;
    assert_has(&report.to_string(), &["api", "deadline of 5s", "SHUTDOWN_NOTICE_MS"]);
    assert_eq!(report.exit_code(), 1);
    Ok(())
}

#[tokio::test]
async fn idle_callers_cannot_make_a_server_miss_a_deadline_inside_the_cutoff() -> Result<()> {
    let ((listener, own), axums) = (listen().await?, TcpListener::bind("127.0.0.1:0").await?);
    let (hosted, server) =
        (axums.local_addr()?, Server::new(listener.cutoff(NEVER), Router::new()));
    let duck = Lameduck::embedded().drain_timeout(Duration::from_secs(3)).build()?;
    let serve =
        |track, stop| axum::serve(axums, Router::new().layer(track)).with_graceful_shutdown(stop);
    duck.add("hosted", Hosted::new(serve).cutoff(NEVER));
    let service = Service::start_with(duck, server).await?;
    let _callers = (send(own, "").await?, send(own, PREFACE).await?, send(hosted, "GET /").await?);
    let report = service.stop().await?;
    assert!(report.phases.drain >= Duration::from_millis(1_400), "{report}");
    Ok(())
}
