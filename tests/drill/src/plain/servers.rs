//! Stock tonic, stock axum and a framed loop. To be fair to them, each is given the same notice:
//! readiness fails at the signal, and the documented shutdown begins once that has been heard.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, http::StatusCode, routing::get, serve::ListenerExt};
use futures_util::{SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{
    codec::{Framed, LinesCodec},
    sync::CancellationToken,
    task::TaskTracker,
};
use tonic::transport::{Server, server::TcpIncoming};
use worker::{Args, Journal, Transport, servers};

pub(super) async fn run(
    args: &Args,
    journal: Arc<Journal>,
    signal: impl Future,
) -> anyhow::Result<()> {
    let notice = std::env::var("SHUTDOWN_NOTICE_MS").map_or(Ok(0), |millis| millis.parse())?;
    let (signalled, stop) = (CancellationToken::new(), CancellationToken::new());
    let probes = TcpListener::bind(args.probes.as_ref().context("--probes is needed")?).await?;
    tokio::spawn(axum::serve(probes, readiness(signalled.clone())).into_future());
    let listener = TcpListener::bind(&args.url).await?;
    println!("ready");

    let give_notice = async {
        signal.await;
        signalled.cancel();
        tokio::time::sleep(Duration::from_millis(notice)).await;
        stop.cancel();
        Ok(())
    };
    tokio::try_join!(give_notice, serve(args.transport, listener, journal, stop.clone())).map(drop)
}

fn readiness(signalled: CancellationToken) -> Router {
    let status = async move || match signalled.is_cancelled() {
        true => StatusCode::SERVICE_UNAVAILABLE,
        false => StatusCode::OK,
    };
    Router::new().route("/readyz", get(status))
}

async fn serve(
    transport: Transport,
    listener: TcpListener,
    journal: Arc<Journal>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    if transport == Transport::Grpc {
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder().add_routes(servers::grpc_routes(journal));
        server.serve_with_incoming_shutdown(incoming, stop.cancelled()).await?;
    } else if transport == Transport::Http {
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(listener, servers::http_routes(journal));
        server.with_graceful_shutdown(stop.cancelled_owned()).await?;
    } else {
        let connections = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            connections.spawn(serve_lines(accepted?.0, Arc::clone(&journal), stop.clone()));
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }
    Ok(())
}

async fn serve_lines(
    stream: TcpStream,
    journal: Arc<Journal>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let mut lines = Framed::new(stream, LinesCodec::new());
    while let Some(Some(job)) = stop.run_until_cancelled(lines.next()).await {
        lines.send(journal.work(job?.as_bytes()).await?).await?;
    }
    Ok(())
}
