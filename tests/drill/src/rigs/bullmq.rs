//! A BullMQ queue at `REDIS_URL`, whose jobs are added by Node's `bullmq` package.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use lameduck_bullmq::{
    bullmq::{self, QueueOptions, options::RedisConnectionOptions},
    serde_json::{self, Value, json},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::Mutex,
};

use super::{Leftovers, Rig, broker_url, unique_name};
use crate::Proxy;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../clients/run");

/// A new queue.
pub struct Queue {
    /// Its name.
    pub name: String,
    /// The URL that workers use.
    pub url: String,
    /// The harness's own view of it.
    pub queue: bullmq::Queue,
    /// How long the workers' locks last, unless that is BullMQ's 30 s.
    pub lease: Option<Duration>,
    node: Mutex<(Child, Lines<BufReader<ChildStdout>>)>,
    proxy: Option<Proxy>,
    attempts: u32,
}

/// Options for the official crate.
pub fn connection(url: &str) -> RedisConnectionOptions {
    RedisConnectionOptions { url: url.to_owned(), ..Default::default() }
}

impl Queue {
    /// Starts a Node process for it.
    pub async fn new() -> anyhow::Result<Self> {
        let (name, url) = (unique_name(), broker_url("REDIS_URL")?);
        let mut node = Command::new(CLIENTS);
        node.args(["bullmq", &name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut node = node.spawn().context("starting the Node producer")?;
        let answers = BufReader::new(node.stdout.take().context("no standard output")?).lines();

        let options = QueueOptions { connection: connection(&url), ..Default::default() };
        let queue = bullmq::Queue::with_options(&name, options).await?;
        let rig = Self {
            name,
            url,
            queue,
            node: Mutex::new((node, answers)),
            proxy: None,
            attempts: 3,
            lease: None,
        };
        rig.ask("add", json!([])).await.map(|_| rig)
    }

    /// A queue that workers reach with this much more round trip.
    pub async fn delayed(round_trip: Duration) -> anyhow::Result<Self> {
        let queue = Self::new().await?;
        if round_trip.is_zero() { Ok(queue) } else { queue.behind_proxy(round_trip).await }
    }

    /// Puts a proxy between the workers and Redis.
    pub async fn behind_proxy(self, round_trip: Duration) -> anyhow::Result<Self> {
        let (proxy, url) = Proxy::before(&self.url, round_trip).await?;
        Ok(Self { url, proxy: Some(proxy), ..self })
    }

    /// Its jobs then have no limit on attempts, and are retried in place.
    pub fn without_attempts(self) -> Self {
        Self { attempts: 0, ..self }
    }

    /// The proxy from [`behind_proxy`](Self::behind_proxy).
    pub fn proxy(&self) -> anyhow::Result<&Proxy> {
        self.proxy.as_ref().context("this queue has no proxy")
    }

    /// Calls one of the functions in `tests/clients/bullmq.cjs`.
    pub async fn ask(&self, function: &str, argument: Value) -> anyhow::Result<Value> {
        let (node, answers) = &mut *self.node.lock().await;
        let request = format!("{}\n", json!([function, argument]));
        node.stdin.as_mut().context("no standard input")?.write_all(request.as_bytes()).await?;
        let answer = answers.next_line().await?.context("the Node producer has ended")?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// Adds jobs with these BullMQ options.
    pub async fn publish_with(&self, jobs: &[String], options: Value) -> anyhow::Result<()> {
        let job = |body| json!({ "name": "work", "data": { "body": body }, "opts": options });
        self.ask("add", jobs.iter().map(job).collect()).await.map(drop)
    }

    /// Fails if Node sees a job that is active, has stalled or has spent an attempt on nothing.
    pub async fn ensure_unharmed(&self) -> anyhow::Result<()> {
        let audit = self.ask("audit", Value::Null).await?;
        println!("as Node sees the jobs: {audit}");
        ensure!(["active", "stalled", "attemptsSpent"].iter().all(|n| audit[n] == 0), "{audit}");
        Ok(())
    }
}

impl Rig for Queue {
    fn arguments(&self) -> Vec<String> {
        let mut arguments = super::arguments("bullmq", &self.url, &self.name);
        arguments.extend(self.lease.map(|lease| format!("--lease={}", lease.as_millis())));
        arguments
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        self.publish_with(jobs, json!({ "attempts": self.attempts })).await
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let counts = self.queue.get_job_counts().await?;
        let waiting = counts.waiting + counts.prioritized + counts.delayed + counts.active;
        Ok(Leftovers { waiting, dead_lettered: counts.failed })
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).finish_non_exhaustive()
    }
}
