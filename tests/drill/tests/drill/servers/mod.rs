mod grpc;
mod http;
mod processes;
mod restarts;
mod tcp;
mod timings;
mod tls;

use std::{net::SocketAddr, time::Duration};

use drill::patiently;
use lameduck::{Lameduck, Report, ShutdownGate};
use lameduck_tcp::Listener;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

/// Longer than any test, for those in which no request may come too late.
const NEVER: Duration = Duration::from_secs(600);
const LARGE: usize = 2 << 20;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// Only this second GOAWAY, with 0 as its last stream, lets a caller retry what it sent late.
const LAST_GOAWAY: &str = "\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";

async fn listen() -> Result<(Listener, SocketAddr)> {
    let listener = Listener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr().unwrap();
    Ok((listener, address))
}

async fn send(address: SocketAddr, input: impl AsRef<[u8]>) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(input.as_ref()).await?;
    Ok(stream)
}

/// Reads up to and including `end`.
async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> Result<String> {
    let mut output = Vec::new();
    while !output.ends_with(end.as_bytes()) {
        output.push(patiently(end, stream.read_u8()).await??);
    }
    Ok(String::from_utf8_lossy(&output).into())
}

/// Reads until the server hangs up, which must not be with a reset.
async fn read_rest(stream: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut output = Vec::new();
    patiently("the server to hang up", stream.read_to_end(&mut output)).await??;
    Ok(String::from_utf8_lossy(&output).into())
}

/// Reads as a caller on a slow link does, and sends more all the while.
async fn read_slowly_while_sending(mut stream: TcpStream, more: &[u8]) -> Result<Vec<u8>> {
    let (mut output, mut chunk) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        // The server may have closed by the time that the last bytes are read.
        let _ = stream.write_all(more).await;
        match patiently("the reply", stream.read(&mut chunk)).await? {
            Ok(0) | Err(_) => return Ok(output),
            Ok(count) => output.extend(&chunk[..count]),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn fetch(address: SocketAddr, path: &str) -> Result<String> {
    read_rest(&mut send(address, format!("GET {path} HTTP/1.0\r\n\r\n")).await?).await
}

#[track_caller]
fn assert_has(response: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| response.contains(part)), "{parts:?} in {response:?}");
}

async fn port_closes(address: SocketAddr) -> Result<()> {
    until("the port to close", || std::net::TcpStream::connect(address).is_err()).await
}

async fn with_a_short_deadline(gate: impl ShutdownGate) -> Result<Service> {
    let duck = Lameduck::embedded().drain_timeout(Duration::from_secs(1)).build()?;
    Service::start_with(duck, gate).await
}

/// Long enough not to shorten a cutoff of `NEVER`.
async fn with_an_endless_deadline(gate: impl ShutdownGate) -> Result<Service> {
    Service::start_with(Lameduck::embedded().drain_timeout(2 * NEVER).build()?, gate).await
}

fn with_an_endless_notice() -> Result<Lameduck> {
    Ok(Lameduck::embedded().drain_timeout(2 * NEVER).notice(NEVER).build()?)
}

/// Stops a service that must miss its deadline, and returns the names of what was cut.
async fn cut_by_the_deadline(service: Service) -> Result<Vec<String>> {
    service.tracker.shut_down();
    let report = service.report().await?;
    assert_eq!(report.exit_code(), 1, "{report}");
    Ok(report.gates[0].summary.unfinished.iter().map(|work| work.name.clone()).collect())
}

fn finished_and_returned(report: &Report) -> (u64, u64) {
    (report.gates[0].summary.finished, report.gates[0].summary.returned)
}
