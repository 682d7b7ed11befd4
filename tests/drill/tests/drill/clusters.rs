//! One node of three is killed while workers drain. `tests/clusters` starts the nodes.

use std::{collections::HashSet, process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use drill::{
    Entry, Exit, Ledger, PATIENCE, Process, Rig, Signal, patiently,
    rigs::{broker_url, kafka, rabbitmq},
};
use futures_util::future::{join_all, try_join_all};
use lameduck_kafka::rdkafka::producer::Producer;
use lameduck_rabbitmq::lapin::Connection;
use nix::{sys::signal::killpg, unistd::Pid};
use worker::unix_micros;

use crate::support::*;

const JOBS: usize = 80;
const CLOSE_BUDGET: Duration = Duration::from_secs(2);

/// How one worker's drain goes.
#[derive(Clone, Copy, Debug)]
struct Drain {
    running: usize,
    /// The running jobs end one after another, the last this long after the kill.
    millis: i64,
    deadline: Duration,
}

/// Drains that end before the cluster has recovered or after it, with time to wait for it or not.
fn drains() -> impl Iterator<Item = Drain> {
    [(4, 30, 25), (40, 30, 25), (4, 700, 25), (40, 2_000, 25), (4, 700, 3)].into_iter().map(
        |(running, millis, deadline)| Drain {
            running,
            millis,
            deadline: Duration::from_secs(deadline),
        },
    )
}

struct Trial<R> {
    name: String,
    rig: R,
    drain: Drain,
    ledger: Ledger,
}

impl<R: Rig> Trial<R> {
    fn new(name: &str, rig: R, drain: Drain) -> Result<Self> {
        Ok(Self { name: format!("{name}, {drain:?}"), rig, drain, ledger: Ledger::new()? })
    }

    /// Returns once the worker has shown, by doing job 0, that it gets its jobs at once.
    async fn start(&self) -> Result<Process> {
        let mut command = worker(&self.ledger, &self.rig, self.drain.running);
        command.env("SHUTDOWN_DRAIN_TIMEOUT_MS", self.drain.deadline.as_millis().to_string());
        command.env("SHUTDOWN_CLOSE_TIMEOUT_MS", CLOSE_BUDGET.as_millis().to_string());
        let process = Process::start(&mut command).await?;
        self.rig.publish(&jobs([0])).await?;
        self.ledger.awaits(1, |entry| entry.done).await.map(|_| process)
    }

    /// Fills every slot with a job that ends after `kill_at`, and leaves a backlog behind them.
    async fn load(&self, kill_at: i64) -> Result<()> {
        let Drain { running, millis, .. } = self.drain;
        let until_the_kill = (kill_at - unix_micros()) / 1_000;
        let length = |id| until_the_kill + millis * id as i64 / running as i64;
        let lengths = (0..JOBS).map(|id| if id <= running { length(id) } else { 0 });
        self.rig.publish(&jobs(lengths)[1..]).await?;
        self.ledger.awaits(1 + running, |entry| !entry.done).await.map(drop)
    }

    /// Has a successor do the rest, and holds the first worker's exit against the ledger.
    async fn judge(&self, exit: &Exit) -> Result<()> {
        let successor = Process::start(&mut worker(&self.ledger, &self.rig, JOBS)).await?;
        for id in 0..JOBS as u64 {
            let done = self.ledger.awaits(1, |entry| entry.done && entry.id == id).await;
            done.with_context(|| format!("{}: job {id} was lost", self.name))?;
        }
        assert_exit(&successor.terminate().await?, 0, "clean stop");

        let entries = self.ledger.entries()?;
        let ids = |wanted: &dyn Fn(&&Entry) -> bool| -> HashSet<_> {
            entries.iter().filter(wanted).map(|entry| entry.id).collect()
        };
        let finished = ids(&|entry| entry.pid == exit.pid && entry.done);
        let again = finished.intersection(&ids(&|entry| entry.pid != exit.pid)).count() as u64
            + self.rig.leftovers().await?.waiting;
        let (code, took) = (exit.code, exit.took());
        println!("{}: exit {code:?} after {took:.1?}, {again} repeated", self.name);
        ensure!(
            took < self.drain.deadline + CLOSE_BUDGET + Duration::from_millis(250),
            "{exit:#?}"
        );
        // A limit in docs/rabbitmq.md: a worker that leaves during the election cannot know that the
        // old leader took its last acknowledgements with it.
        let left_unaware = self.name.starts_with("on a follower") && self.drain.millis < 100;
        let is_exact = again == 0 || (left_unaware && again <= self.drain.running as u64);
        ensure!(code == Some(1) || (code == Some(0) && is_exact), "{}: {exit:#?}", self.name);
        Ok(())
    }
}

/// Signals each trial's worker, and kills `node` while they all drain.
async fn kill_in_mid_drain<R: Rig>(
    trials: &[Trial<R>],
    node: impl AsyncFnOnce() -> Result<usize>,
) -> Result<Vec<Exit>> {
    let mut workers = try_join_all(trials.iter().map(Trial::start)).await?;
    let groups = broker_url("CLUSTER_PROCESS_GROUPS")?;
    let group = groups.split(' ').nth(node().await?).context("there is no such node")?.parse()?;

    let kill_at = unix_micros() + 2_500_000;
    try_join_all(trials.iter().map(|trial| trial.load(kill_at))).await?;
    workers.iter_mut().try_for_each(|worker| worker.signal(Signal::SIGTERM))?;
    let wait =
        u64::try_from(kill_at - unix_micros()).context("loading the workers took too long")?;
    tokio::time::sleep(Duration::from_micros(wait)).await;
    killpg(Pid::from_raw(group), Signal::SIGKILL)?;
    let killed = unix_micros();

    let exits = try_join_all(workers.into_iter().map(Process::exit)).await?;
    ensure!(exits.iter().all(|exit| exit.at > killed), "a worker left before the kill");
    Ok(exits)
}

/// A process group, which is killed when this is dropped.
struct Node(Pid);

impl Node {
    fn start(command: &str) -> Result<Self> {
        let mut shell = tokio::process::Command::new("bash");
        let node = shell.args(["-c", command]).process_group(0).stdout(Stdio::null()).spawn()?;
        Ok(Self(Pid::from_raw(node.id().context("the node has ended")?.try_into()?)))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

async fn judge<R: Rig>(trials: &[Trial<R>], exits: &[Exit]) -> Result<()> {
    let verdicts = trials.iter().zip(exits).map(|(trial, exit)| trial.judge(exit));
    join_all(verdicts).await.into_iter().collect()
}

#[tokio::test]
#[ignore = "it needs the cluster that tests/clusters starts"]
async fn kafka_loses_its_group_coordinator() -> Result<()> {
    let mut trials = Vec::new();
    for protocol in [kafka::Protocol::Eager, kafka::Protocol::Consumer] {
        for drain in drains() {
            let mut topic = kafka::Topic::new(1, protocol).await?;
            if protocol == kafka::Protocol::Eager {
                // A successor waits this long for a member that could not leave.
                topic = topic.set("session.timeout.ms", 15_000);
            }
            trials.push(Trial::new(&format!("{protocol:?}"), topic, drain)?);
        }
    }
    // The topic of offsets has one partition, whose leader coordinates every group.
    let coordinator = async || {
        let client = trials[0].rig.producer.client();
        let metadata = client.fetch_metadata(Some("__consumer_offsets"), PATIENCE)?;
        Ok(metadata.topics()[0].partitions()[0].leader().try_into()?)
    };
    let exits = kill_in_mid_drain(&trials, coordinator).await?;
    for Trial { rig, .. } in &trials {
        // The harness's own client has yet to hear of the partition's new leader.
        patiently("a new leader", async { while rig.ends().await.is_err() {} }).await?;
    }
    judge(&trials, &exits).await
}

const HAND_BACK_THE_LEAD: &str = "[catch rabbit_quorum_queue:transfer_leadership(Q, \
    'rabbitmq-0@localhost') || Q <- rabbit_amqqueue:list_by_type(rabbit_quorum_queue)].";

async fn control(arguments: &str) -> Result<String> {
    let command = format!("{} {arguments}", broker_url("RABBITMQ_CTL")?);
    let output = tokio::process::Command::new("bash").args(["-c", &command]).output().await?;
    Ok(String::from_utf8(output.stdout)?)
}

/// How many queues the first node leads, with all three members online.
async fn first_node_leads() -> Result<usize> {
    let is_led = |line: &&str| line.starts_with("rabbitmq-0@") && line.matches('@').count() == 4;
    Ok(control("-s list_queues leader online").await?.lines().filter(is_led).count())
}

#[tokio::test]
#[ignore = "it needs the cluster that tests/clusters starts"]
async fn rabbitmq_loses_a_quorum_queues_leader() -> Result<()> {
    let urls = broker_url("CLUSTER_URLS")?;
    let urls = Vec::from_iter(urls.split(' '));
    let mut trials = Vec::new();
    for (name, url) in [("on the leader", urls[0]), ("on a follower", urls[1])] {
        for drain in drains() {
            let queue = rabbitmq::Queue::new(rabbitmq::Kind::Quorum).await?;
            trials.push(Trial::new(name, queue, drain)?);
            trials.last_mut().unwrap().rig.url = url.into();
        }
    }
    let leader = async || {
        ensure!(first_node_leads().await? == trials.len(), "the first node must lead every queue");
        Ok(0)
    };
    let exits = kill_in_mid_drain(&trials, leader).await?;

    // What a consumer on the dead node held stays unacknowledged until the next change of leader.
    let _revived = Node::start(&broker_url("CLUSTER_FIRST_NODE")?)?;
    let leads_again = async {
        while first_node_leads().await? < trials.len() {
            control(&format!("eval \"{HAND_BACK_THE_LEAD}\"")).await?;
        }
        anyhow::Ok(())
    };
    patiently("the node to lead again", leads_again).await??;
    let survivor = Connection::connect(urls[2], Default::default()).await?;
    for Trial { rig, .. } in &mut trials {
        (rig.url, rig.channel) = (urls[2].into(), survivor.create_channel().await?);
    }
    judge(&trials, &exits).await
}
