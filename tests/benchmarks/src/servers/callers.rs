//! One connection's calls. They cost as little as they can, so that the server is the limit.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use axum::{body::Bytes, http::Request};
use futures_util::future::try_join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

async fn connect(address: SocketAddr) -> anyhow::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Sends `depth` lines at a time.
pub async fn tcp(address: SocketAddr, depth: usize, rounds: u64) -> anyhow::Result<u64> {
    let (mut stream, lines) = (connect(address).await?, "a line of some length\n".repeat(depth));
    let mut replies = vec![0; lines.len()];
    for _ in 0..rounds {
        stream.write_all(lines.as_bytes()).await?;
        stream.read_exact(&mut replies).await?;
        ensure!(replies == lines.as_bytes(), "wrong replies");
    }
    Ok(rounds * depth as u64)
}

pub async fn http(address: SocketAddr, calls: u64) -> anyhow::Result<u64> {
    const REQUEST: &[u8] = b"POST /work HTTP/1.1\r\nhost: bench\r\ncontent-length: 5\r\n\r\nhello";
    let (mut stream, mut response) = (connect(address).await?, Vec::with_capacity(1024));
    for _ in 0..calls {
        stream.write_all(REQUEST).await?;
        response.clear();
        while !response.ends_with(b"hello") {
            ensure!(stream.read_buf(&mut response).await? > 0, "the server hung up");
        }
    }
    Ok(calls)
}

pub async fn grpc(address: SocketAddr, streams: u64, calls: u64) -> anyhow::Result<u64> {
    const MESSAGE: &[u8] = b"\0\0\0\0\x07\n\x05hello";
    let (client, connection) = h2::client::handshake(connect(address).await?).await?;
    tokio::spawn(connection);
    let request = Request::post(format!("http://{address}{}", worker::servers::DO));
    let request = request.header("content-type", "application/grpc").body(())?;
    let stream = || async {
        for _ in 0..calls {
            let mut client = client.clone().ready().await?;
            let (response, mut body) = client.send_request(request.clone(), false)?;
            body.send_data(Bytes::from_static(MESSAGE), true)?;
            let mut reply = response.await?.into_body();
            while let Some(data) = reply.data().await {
                reply.flow_control().release_capacity(data?.len())?;
            }
            let trailers = reply.trailers().await?.context("no trailers")?;
            ensure!(trailers["grpc-status"] == "0", "{trailers:?}");
        }
        Ok(())
    };
    try_join_all((0..streams).map(|_| stream())).await?;
    Ok(streams * calls)
}
