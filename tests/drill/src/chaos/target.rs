//! A broker's workers or a server's, as the rounds see them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{process::Command, task::JoinSet, time::sleep};

use super::{CLOSE, DRAIN, WINDOW};
use crate::{
    AnyRig, Ledger, Process, Program, Proxy, Rig, Source, patiently,
    rigs::broker_url,
    servers::{Balancer, Caller, Client, Instance},
};

const CONCURRENCY: usize = 4;
/// Longer than the probes take to fail, and than a freeze.
const NOTICE: Duration = Duration::from_millis(2 * WINDOW);

/// What a run of faults is aimed at.
#[derive(Clone, Copy, Debug)]
pub enum Subjected {
    /// The workers of a broker.
    Consumer(Source),
    /// The server that this client calls.
    Server(Client),
}

impl Subjected {
    /// Every source, and every server.
    pub fn all() -> impl Iterator<Item = Self> {
        Source::all().map(Self::Consumer).chain(Client::OF_EACH_PROTOCOL.map(Self::Server))
    }

    pub(super) fn broker(self) -> Option<&'static str> {
        if let Self::Consumer(source) = self { Some(source.broker()) } else { None }
    }
}

pub(super) struct Target {
    pub(super) subjected: Subjected,
    link: Link,
}

enum Link {
    Broker(Source, AnyRig),
    Server(Client, Balancer, Arc<Caller>),
}

impl Target {
    pub(super) async fn new(subjected: Subjected) -> anyhow::Result<Self> {
        let link = match subjected {
            Subjected::Consumer(source) => {
                Link::Broker(source, source.rig(Some(Duration::ZERO), true).await?)
            }
            Subjected::Server(client) => {
                let balancer = Balancer::start(Duration::from_millis(1)).await?;
                let caller = Caller::connect(client, balancer.address).await?;
                Link::Server(client, balancer, caller.into())
            }
        };
        Ok(Self { subjected, link })
    }

    pub(super) fn proxy(&self) -> anyhow::Result<&Proxy> {
        match &self.link {
            Link::Broker(_, rig) => rig.proxy(),
            Link::Server(_, balancer, _) => balancer.proxy.as_ref().context("there is no proxy"),
        }
    }

    pub(super) fn workers(&self) -> usize {
        if let Link::Broker(_, rig) = &self.link { rig.workers() } else { 1 }
    }

    pub(super) fn starts_successors_first(&self) -> bool {
        self.workers() > 1 || matches!(self.link, Link::Server(..))
    }

    pub(super) async fn start_worker(
        &self,
        program: &Program,
        ledger: &Ledger,
    ) -> anyhow::Result<Process> {
        let command = |arguments: Vec<String>| {
            let mut command = ledger.worker(program, &arguments, CONCURRENCY);
            command.env("SHUTDOWN_DRAIN_TIMEOUT_MS", DRAIN.as_millis().to_string());
            command.env("SHUTDOWN_CLOSE_TIMEOUT_MS", CLOSE.as_millis().to_string());
            command
        };
        match &self.link {
            Link::Broker(_, rig) => Process::start(&mut command(rig.arguments())).await,
            Link::Server(client, balancer, _) => {
                let mut command = command(vec![format!("{:?}", client.protocol())]);
                command.env("SHUTDOWN_NOTICE_MS", NOTICE.as_millis().to_string());
                let worker = Instance::launch(&mut command).await?;
                balancer.add(&worker).await.map(|()| worker.process)
            }
        }
    }

    /// A broker has the jobs once this returns. Calls go on through the notice, and the future
    /// gives the IDs of those that failed.
    pub(super) async fn submit(
        &self,
        jobs: Vec<(u64, String)>,
    ) -> anyhow::Result<BoxFuture<'static, Vec<u64>>> {
        let mut calls = JoinSet::new();
        match &self.link {
            Link::Broker(_, rig) => {
                rig.publish(&Vec::from_iter(jobs.into_iter().map(|job| job.1))).await?
            }
            Link::Server(.., caller) => {
                let step = 2 * NOTICE / u32::try_from(jobs.len())?;
                for (turn, (id, job)) in (0..).zip(jobs) {
                    let caller = Arc::clone(caller);
                    calls.spawn(async move {
                        sleep(turn * step).await;
                        let reply = patiently("a reply", caller.call_with(id, job)).await;
                        reply.and_then(|reply| reply).err().map(|_| id)
                    });
                }
            }
        }
        Ok(calls.join_all().map(|ids| ids.into_iter().flatten().collect()).boxed())
    }

    pub(super) async fn restart_broker(&self) -> anyhow::Result<()> {
        let Link::Broker(source, _) = &self.link else { return Ok(()) };
        let restart = format!("{} {}", broker_url("BROKER_RESTART")?, source.broker());
        let status = patiently(&restart, Command::new("bash").args(["-c", &restart]).status());
        ensure!(status.await??.success(), "{restart} failed");
        Ok(())
    }

    pub(super) async fn reconnect(&mut self) -> anyhow::Result<()> {
        let Link::Broker(_, rig) = &mut self.link else { return Ok(()) };
        let returns = async {
            while rig.reconnect().await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(3 * crate::PATIENCE, returns)
            .await
            .context("the broker did not return")
    }

    /// A job that is done can still be repeated by the next round's faults, until it is acknowledged.
    pub(super) async fn await_acknowledgements(&self) -> anyhow::Result<()> {
        let Link::Broker(source, rig) = &self.link else { return Ok(()) };
        // The others acknowledge at once, and some cannot be looked into while workers run.
        if source.broker() != "kafka" {
            return Ok(());
        }
        let all_acknowledged = async {
            while rig.leftovers().await?.waiting > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        patiently("the round's acknowledgements", all_acknowledged).await?
    }

    pub(super) async fn ensure_no_dead_letters(&self) -> anyhow::Result<()> {
        let Link::Broker(_, rig) = &self.link else { return Ok(()) };
        let dead = rig.leftovers().await?.dead_lettered;
        ensure!(dead == 0, "{dead} jobs were dead-lettered");
        Ok(())
    }
}
