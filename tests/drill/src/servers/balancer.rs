use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use lameduck::lock;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::Instance;
use crate::Proxy;

const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// Sends each new connection to the oldest worker that is ready. Like a Kubernetes service, it
/// moves no open connection and retries nothing.
#[derive(Debug)]
pub struct Balancer {
    /// Where callers connect.
    pub address: SocketAddr,
    ready: Arc<Mutex<Vec<SocketAddr>>>,
    pub(crate) proxy: Option<Proxy>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Balancer {
    /// Starts with no workers, and adds `round_trip` of delay.
    pub async fn start(round_trip: Duration) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (own, ready) = (listener.local_addr()?, Arc::<Mutex<Vec<SocketAddr>>>::default());
        let workers = Arc::clone(&ready);
        let task = tokio::spawn(async move {
            loop {
                let (caller, _) = listener.accept().await?;
                tokio::spawn(relay(caller, lock(&workers).first().copied()));
            }
        });
        let delay = match round_trip.is_zero() {
            true => None,
            false => Some(Proxy::start(own.to_string(), round_trip).await?),
        };
        let address = delay.as_ref().map_or(own, |proxy| proxy.address);
        Ok(Self { address, ready, proxy: delay, _task: AbortOnDropHandle::new(task) })
    }

    /// Uses a worker, which must be ready, until a readiness probe fails.
    pub async fn add(&self, worker: &Instance) -> anyhow::Result<()> {
        let prober = Client::builder(TokioExecutor::new()).build_http::<String>();
        let url: axum::http::Uri = format!("http://{}/readyz", worker.probes.address).parse()?;
        let is_ready = async move || prober.get(url.clone()).await.is_ok_and(|r| r.status() == 200);
        anyhow::ensure!(is_ready().await, "a worker printed `ready`, but its probe fails");

        let (address, ready) = (worker.port.address, Arc::clone(&self.ready));
        lock(&ready).push(address);
        tokio::spawn(async move {
            while is_ready().await {
                sleep(PROBE_INTERVAL).await;
            }
            lock(&ready).retain(|&other| other != address);
        });
        Ok(())
    }
}

async fn relay(mut caller: TcpStream, worker: Option<SocketAddr>) -> anyhow::Result<()> {
    let mut worker = TcpStream::connect(worker.context("no worker is ready")?).await?;
    caller.set_nodelay(true)?;
    worker.set_nodelay(true)?;
    copy_bidirectional(&mut caller, &mut worker).await?;
    Ok(())
}
