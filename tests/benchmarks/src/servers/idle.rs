//! The time that a worker takes to hang up on many idle callers, none of which answers.

use std::time::{Duration, Instant};

use anyhow::ensure;
use drill::{
    Ledger, Program, Signal, Subject,
    servers::{Instance, Protocol},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    net::TcpStream,
};

use crate::race::Bench;

const CONNECTIONS: usize = 10_000;

pub async fn row(bench: &mut Bench, protocol: Protocol) -> anyhow::Result<()> {
    let row = format!("idle-{protocol:?}").to_lowercase();
    if !bench.wants(&row) {
        return Ok(());
    }
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(2 * CONNECTIONS as u64), most_files)?;
    let (program, ledger) = (Program::current(Subject::Lameduck)?, Ledger::new()?);
    let mut worker = Instance::start(&program, protocol, &ledger, Duration::ZERO).await?;

    let greeting: &[u8] = match protocol {
        Protocol::Tcp => b"0 0\n",
        Protocol::Http => b"GET /livez HTTP/1.1\r\nhost: bench\r\n\r\n",
        Protocol::Grpc => b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
    };
    let mut callers = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut caller = TcpStream::connect(worker.port.address).await?;
        caller.write_all(greeting).await?;
        caller.read_u8().await?;
        callers.push(caller);
    }

    let signalled = Instant::now();
    worker.process.signal(Signal::SIGTERM)?;
    let exit = tokio::spawn(worker.process.exit());
    for caller in &mut callers {
        copy(caller, &mut sink()).await?;
    }
    let (hung_up, exit) = (signalled.elapsed(), exit.await??);
    ensure!(exit.code == Some(0), "{}", exit.log);
    println!(
        "{row}\n  {CONNECTIONS} hung up {hung_up:.0?} after SIGTERM, exit after {:.0?}",
        exit.took()
    );
    println!("  the ratio is 1 s over the time to hang up");
    bench.record(&row, hung_up.as_secs_f64().recip());
    Ok(())
}
