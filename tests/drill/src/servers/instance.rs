use std::{net::SocketAddr, time::Duration};

use tokio::{net::TcpSocket, process::Command};

use super::Protocol;
use crate::{Ledger, Process, Program};

/// A loopback port for another process to listen on.
#[derive(Debug)]
pub struct Port {
    /// Its address.
    pub address: SocketAddr,
    /// Keeps outgoing connections off the port. Only Linux lets a listener bind beside it.
    _reservation: Option<TcpSocket>,
}

impl Port {
    /// Picks a free one.
    pub fn reserve() -> anyhow::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        Ok(Self { address, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }
}

/// A worker that serves.
#[derive(Debug)]
pub struct Instance {
    /// Its process.
    pub process: Process,
    /// Where it takes jobs.
    pub port: Port,
    /// Where it answers probes.
    pub probes: Port,
}

impl Instance {
    /// Starts a worker, and waits until it is ready.
    pub async fn start(
        program: &Program,
        protocol: Protocol,
        ledger: &Ledger,
        notice: Duration,
    ) -> anyhow::Result<Self> {
        let transport = [format!("{protocol:?}").to_lowercase()];
        let mut command = ledger.worker(program, &transport, 1);
        Self::launch(command.env("SHUTDOWN_NOTICE_MS", notice.as_millis().to_string())).await
    }

    /// Starts `command` with `--url` and `--probes` added, and waits until it is ready.
    pub async fn launch(command: &mut Command) -> anyhow::Result<Self> {
        let (port, probes) = (Port::reserve()?, Port::reserve()?);
        command.args(["--url", &port.address.to_string(), "--probes", &probes.address.to_string()]);
        Ok(Self { process: Process::start(command).await?, port, probes })
    }
}
