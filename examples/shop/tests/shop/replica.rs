//! Processes of the shop, behind a balancer for each API.

use std::{mem, time::Duration};

use anyhow::{Result, ensure};
use drill::{
    Exit, Process,
    servers::{Balancer, Instance, Port},
};

use crate::{callers::Callers, deployment::Deployment};

/// Many times what the balancers need to notice that a replica is no longer ready.
const NOTICE_MS: &str = "400";

pub struct Balancers {
    http: Balancer,
    grpc: Balancer,
}

pub struct Replica {
    pub instance: Instance,
    _http_port: Port,
}

impl Balancers {
    pub async fn start() -> Result<Self> {
        let start = || Balancer::start(Duration::ZERO);
        Ok(Self { http: start().await?, grpc: start().await? })
    }

    pub fn callers(&self) -> Result<Callers> {
        Callers::new(self.http.address, self.grpc.address)
    }

    /// Starts a replica, and adds it once it is ready.
    pub async fn add_replica(&self, deployment: &Deployment) -> Result<Replica> {
        let (http, grpc, probes) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let process = Process::spawn(
            deployment
                .command(env!("CARGO_BIN_EXE_shop"))?
                .env("HTTP_ADDRESS", http.address.to_string())
                .env("GRPC_ADDRESS", grpc.address.to_string())
                .env("ADMIN_ADDRESS", probes.address.to_string())
                .env("SHUTDOWN_NOTICE_MS", NOTICE_MS),
        )?;
        process.logs(": ready").await?;

        // An instance has one port, so each balancer is shown its own.
        let mut instance = Instance { process, port: http, probes };
        self.http.add(&instance).await?;
        let http = mem::replace(&mut instance.port, grpc);
        self.grpc.add(&instance).await?;
        Ok(Replica { instance, _http_port: http })
    }
}

impl Replica {
    /// Sends SIGTERM, and fails unless the exit code is 0.
    pub async fn stop(self) -> Result<Exit> {
        let exit = self.instance.process.terminate().await?;
        ensure!(exit.code == Some(0), "the exit code is {:?}:\n{}", exit.code, exit.log);
        Ok(exit)
    }
}
