//! The drill for servers: callers in place of a broker, behind a balancer that follows readiness.

mod balancer;
mod client;
mod command_line;
mod foreign;
mod handover;
mod instance;
pub(crate) mod whole_service;

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

pub use balancer::Balancer;
pub use client::{Caller, Client, Protocol, call_grpc};
pub use command_line::CommandLine;
use futures_util::future::join_all;
pub use handover::tcp_handover;
pub use instance::{Instance, Port};
use tokio::time::sleep;

use crate::{Exit, Figures, Ledger, Program, patiently, rigs::Leftovers};

/// A rolling restart of a server under load. Every restart moves every connection.
///
/// ```no_run
/// use drill::{Program, Subject, servers::{Client, ServerDrill}};
///
/// # async fn demo() -> anyhow::Result<()> {
/// let drill = ServerDrill::new(Program::current(Subject::Lameduck)?, Client::RustHttp, 10);
/// drill.run(|_| ()).await?.ensure_perfect()
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ServerDrill {
    /// What the workers run.
    pub program: Program,
    /// Who calls them, which also decides the protocol.
    pub client: Client,
    /// How many workers are replaced.
    pub restarts: usize,
    /// How many calls may be out at a time.
    pub callers: usize,
    /// Whether jobs take no time and callers never pause.
    pub back_to_back: bool,
    /// The workers' notice.
    pub notice: Duration,
    /// Added between the callers and the balancer.
    pub round_trip: Duration,
    /// Decides each job's length, each pause and each signal's moment.
    pub seed: u64,
}

impl ServerDrill {
    /// 16 callers on bare loopback, and a notice of 300 ms.
    pub fn new(program: Program, client: Client, restarts: usize) -> Self {
        let (notice, round_trip) = (Duration::from_millis(300), Duration::ZERO);
        Self {
            program,
            client,
            restarts,
            callers: 16,
            back_to_back: false,
            notice,
            round_trip,
            seed: 1,
        }
    }

    /// Runs the drill, and calls `progress` after each restart.
    pub async fn run(&self, progress: impl FnMut(&Exit)) -> anyhow::Result<Figures> {
        let (ledger, balancer) = (Ledger::new()?, Balancer::start(self.round_trip).await?);
        let first = self.start_worker(&ledger, &balancer).await?;
        let caller = Caller::connect(self.client, balancer.address).await?;
        let (calls, failed, restarting) = (Cell::new(0), RefCell::new(Vec::new()), Cell::new(true));

        let restarts = async {
            let replaced = self.replace_workers(first, &ledger, &balancer, progress).await;
            restarting.set(false);
            replaced
        };
        let load = join_all((0..self.callers as u64).map(async |number| {
            let mut random = fastrand::Rng::with_seed(!self.seed ^ number);
            while restarting.get() {
                let id = calls.replace(calls.get() + 1);
                let (millis, pause) = self.next_job_and_pause(&mut random);
                if let Err(error) =
                    patiently("a reply", caller.call(id, millis)).await.and_then(|reply| reply)
                {
                    failed.borrow_mut().push(format!("{error:#}"));
                }
                if pause > 0 {
                    sleep(Duration::from_millis(pause)).await;
                }
            }
        }));
        let (last, exits) = tokio::join!(restarts, load).0?;

        drop(caller);
        last.process.terminate().await?;
        let entries = ledger.entries()?;
        let figures = Figures::count(calls.get(), entries, exits, Leftovers::default());
        Ok(Figures { failed_calls: Some(failed.take()), ..figures })
    }

    /// In milliseconds. Most jobs are short, since a restart bites between one call and the next.
    fn next_job_and_pause(&self, random: &mut fastrand::Rng) -> (u64, u64) {
        let job = if random.u8(..20) == 0 { random.u64(20..=300) } else { random.u64(..5) };
        if self.back_to_back { (0, 0) } else { (job, random.u64(..20)) }
    }

    async fn start_worker(&self, ledger: &Ledger, balancer: &Balancer) -> anyhow::Result<Instance> {
        let (protocol, notice) = (self.client.protocol(), self.notice);
        let worker = Instance::start(&self.program, protocol, ledger, notice).await?;
        balancer.add(&worker).await?;
        Ok(worker)
    }

    async fn replace_workers(
        &self,
        mut serving: Instance,
        ledger: &Ledger,
        balancer: &Balancer,
        mut progress: impl FnMut(&Exit),
    ) -> anyhow::Result<(Instance, Vec<Exit>)> {
        let (mut exits, mut random) = (Vec::new(), fastrand::Rng::with_seed(self.seed));
        for _ in 0..self.restarts {
            // A restart proves little unless the worker has work.
            ledger.awaits(self.callers, |entry| entry.pid == serving.process.pid).await?;
            let successor = self.start_worker(ledger, balancer).await?;
            sleep(Duration::from_millis(random.u64(..50))).await;
            let exit = std::mem::replace(&mut serving, successor).process.terminate().await?;
            progress(&exit);
            exits.push(exit);
        }
        Ok((serving, exits))
    }
}
