//! Servers whose handlers only echo. Each has one thread, and its callers have another.

mod callers;
mod idle;

use std::net::SocketAddr;

use axum::{Router, body::Bytes, routing::post, serve::ListenerExt};
use drill::{
    Program, Subject,
    servers::{Protocol, tcp_handover},
};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use lameduck::{Lameduck, ShutdownGate};
use lameduck_grpc::{
    Routes,
    tonic::{self, transport::server::TcpIncoming},
};
use tokio::{net::TcpListener, runtime, sync::oneshot, task::spawn_blocking};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use crate::race::{Bench, Sample, Stopwatch, runner};

const ROUNDS: usize = 61;
const CONNECTIONS: u64 = 32;

pub async fn rows(bench: &mut Bench) -> anyhow::Result<()> {
    for (row, depth, calls) in [("tcp-one-by-one", 1, 400), ("tcp-pipelined", 64, 200)] {
        let caller = move |address| callers::tcp(address, depth, calls);
        let runners = [
            runner("lameduck", || time(lameduck_tcp, caller)),
            runner("a framed Tokio loop", || time(framed_loop, caller)),
        ];
        bench.race_for(ROUNDS, row, &runners).await?;
    }
    bench.worst_of("tcp");
    let caller = |address| callers::http(address, 400);
    let runners = [
        runner("lameduck", || time(lameduck_http, caller)),
        runner("axum::serve", || time(bare_axum, caller)),
    ];
    bench.race_for(ROUNDS, "http", &runners).await?;
    let caller = |address| callers::grpc(address, 4, 100);
    let runners = [
        runner("lameduck", || time(lameduck_grpc, caller)),
        runner("tonic's server", || time(bare_tonic, caller)),
    ];
    bench.race_for(ROUNDS, "grpc", &runners).await?;

    for protocol in [Protocol::Tcp, Protocol::Http, Protocol::Grpc] {
        idle::row(bench, protocol).await?;
    }
    if bench.wants("handover-tcp") {
        let handover = tcp_handover(Program::current(Subject::Lameduck)?, 20).await?;
        println!("handover-tcp\n  {handover}; the ratio is 100 ms over the worst");
        bench.record("handover-tcp", 100.0 / handover.worst);
    }
    Ok(())
}

/// Runs `server` until each caller has returned its count of calls.
async fn time<S, C>(
    server: fn(TcpListener) -> S,
    caller: impl Fn(SocketAddr) -> C + Send + 'static,
) -> anyhow::Result<Sample>
where
    S: Future<Output = anyhow::Result<()>> + 'static,
    C: Future<Output = anyhow::Result<u64>> + Send + 'static,
{
    let one_thread = || runtime::Builder::new_current_thread().enable_all().build();
    let listener = TcpListener::bind("127.0.0.1:0").await?.into_std()?;
    let (address, (done, is_done)) = (listener.local_addr()?, oneshot::channel::<()>());
    let serving = spawn_blocking(move || {
        one_thread()?.block_on(async {
            tokio::select! {
                ended = server(TcpListener::from_std(listener)?) => ended,
                _ = is_done => Ok(()),
            }
        })
    });
    let calling = spawn_blocking(move || {
        let (_done, stopwatch) = (done, Stopwatch::start()?);
        let calls = one_thread()?.block_on(async {
            try_join_all((0..CONNECTIONS).map(|_| tokio::spawn(caller(address)))).await
        });
        stopwatch.stop(calls?.into_iter().sum::<anyhow::Result<u64>>()?)
    });
    serving.await??;
    calling.await?
}

async fn run(gate: impl ShutdownGate) -> anyhow::Result<()> {
    let duck = Lameduck::embedded().build()?;
    duck.add("bench", gate);
    anyhow::bail!("{}", duck.run().await)
}

async fn lameduck_tcp(listener: TcpListener) -> anyhow::Result<()> {
    let echo = async |line: String, _| anyhow::Ok(Some(line));
    run(lameduck_tcp::Server::new(listener, LinesCodec::new(), echo)).await
}

async fn framed_loop(listener: TcpListener) -> anyhow::Result<()> {
    loop {
        let (mut stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            let (input, output) = stream.split();
            // This flushes only when no line is waiting. A `send` for each is far slower.
            let lines = FramedRead::new(input, LinesCodec::new()).and_then(async |line| Ok(line));
            lines.forward(FramedWrite::new(output, LinesCodec::new())).await
        });
    }
}

fn router() -> Router {
    Router::new().route("/work", post(async |body: Bytes| body))
}

async fn lameduck_http(listener: TcpListener) -> anyhow::Result<()> {
    run(lameduck_http::Server::new(listener, router())).await
}

async fn bare_axum(listener: TcpListener) -> anyhow::Result<()> {
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router()).await?)
}

fn routes() -> Routes {
    worker::servers::grpc_method(async |request: tonic::Request<String>| Ok(request.into_inner()))
}

async fn lameduck_grpc(listener: TcpListener) -> anyhow::Result<()> {
    run(lameduck_grpc::Server::new(listener, routes())).await
}

async fn bare_tonic(listener: TcpListener) -> anyhow::Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = tonic::transport::Server::builder().add_routes(routes());
    Ok(server.serve_with_incoming(incoming).await?)
}
