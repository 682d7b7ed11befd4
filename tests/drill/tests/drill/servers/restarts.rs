//! Small drills. `cargo run -p drill -- servers` runs the same at any size.

use drill::{
    Subject,
    servers::{Client, ServerDrill, tcp_handover},
};
use futures_util::future::try_join_all;

use super::*;

async fn nobody_notices(clients: &[Client], round_trip: Duration) -> Result<()> {
    let drills = clients.iter().map(async |&client| {
        // Long enough for the balancer to hear of it on a loaded machine.
        let notice = Duration::from_millis(700);
        let drill = ServerDrill::new(program(Subject::Lameduck), client, 3);
        let figures = ServerDrill { notice, round_trip, ..drill }.run(|_| ()).await?;
        figures.ensure_perfect().map_err(|error| error.context(format!("{client:?}")))
    });
    try_join_all(drills).await.map(drop)
}

#[tokio::test]
async fn rust_callers_notice_nothing() -> Result<()> {
    nobody_notices(&[Client::RustGrpc, Client::RustHttp, Client::RustTcp], ROUND_TRIP).await
}

#[tokio::test]
async fn python_callers_notice_nothing() -> Result<()> {
    nobody_notices(&[Client::PythonGrpc, Client::PythonHttp], ROUND_TRIP).await
}

#[tokio::test]
async fn node_callers_notice_nothing() -> Result<()> {
    nobody_notices(&[Client::NodeGrpc, Client::NodeHttp], ROUND_TRIP).await
}

#[tokio::test]
async fn the_drill_sees_the_calls_that_stock_shutdown_fails() -> Result<()> {
    let drill = ServerDrill::new(program(Subject::Plain), Client::RustHttp, 3);
    let figures = ServerDrill { round_trip: ROUND_TRIP, ..drill }.run(|_| ()).await?;
    assert!(figures.ensure_perfect().is_err());
    assert_eq!(figures.failed_calls.unwrap().len() as u64, figures.lost);
    Ok(())
}

#[tokio::test]
async fn a_tcp_caller_on_one_socket_moves_to_a_peer_at_once() -> Result<()> {
    let handover = tcp_handover(program(Subject::Lameduck), 3).await?;
    assert!(handover.median < 100.0, "{handover}");
    Ok(())
}
