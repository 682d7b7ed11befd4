//! What goes wrong in a round, beside its signal.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::{Subjected, WINDOW, target::Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The signal is SIGKILL.
    Kill,
    /// Some jobs outlive the deadline.
    Deadline,
    /// Some jobs fail or panic for a while.
    Failing,
    /// The round trip grows.
    Delay,
    /// Nothing passes for a moment.
    Freeze,
    /// Every connection is dropped.
    Cut,
    /// The workers' connections go silent for good, and new ones work.
    HalfOpen,
    /// The broker restarts.
    Restart,
}

#[derive(Debug)]
pub(super) struct Faults(Vec<Fault>);

impl Faults {
    /// A round of the faults that excuse nothing, and then all of them, dealt out at random.
    pub(super) fn plan(random: &mut fastrand::Rng) -> Vec<Self> {
        use Fault::*;
        let mut rounds = vec![Self(vec![Delay, Freeze])];
        let mut deck = vec![Kill, Deadline, Failing, Delay, Freeze, Cut, HalfOpen, Restart];
        random.shuffle(&mut deck);
        while !deck.is_empty() {
            rounds.push(Self(deck.split_off(deck.len().saturating_sub(random.usize(1..=3)))));
        }
        rounds
    }

    pub(super) fn has(&self, fault: Fault) -> bool {
        self.0.contains(&fault)
    }

    pub(super) fn breaks_connections(&self) -> bool {
        [Fault::Cut, Fault::HalfOpen, Fault::Restart].into_iter().any(|fault| self.has(fault))
    }

    pub(super) async fn inflict(
        &self,
        target: &Target,
        mut random: fastrand::Rng,
    ) -> anyhow::Result<()> {
        let (proxy, is_server) =
            (target.proxy()?, matches!(target.subjected, Subjected::Server(_)));
        let inflict = async |fault, mut random: fastrand::Rng| {
            let mut moment = || Duration::from_millis(random.u64(..WINDOW));
            sleep(moment()).await;
            match fault {
                Fault::Kill | Fault::Deadline | Fault::Failing => {}
                Fault::Delay => proxy.set_delay(moment() / 10),
                Fault::Freeze => {
                    proxy.freeze(true);
                    sleep(moment()).await;
                    proxy.freeze(false);
                }
                Fault::Cut => proxy.cut(),
                Fault::HalfOpen if is_server => proxy.silence_for_the_server(),
                Fault::HalfOpen => proxy.silence_for_the_client(),
                Fault::Restart => target.restart_broker().await?,
            }
            anyhow::Ok(())
        };
        try_join_all(self.0.iter().map(|&fault| inflict(fault, random.fork()))).await.map(drop)
    }

    pub(super) async fn heal(&self, target: &mut Target) -> anyhow::Result<()> {
        target.proxy()?.set_delay(Duration::ZERO);
        if self.has(Fault::Restart) { target.reconnect().await } else { Ok(()) }
    }
}
