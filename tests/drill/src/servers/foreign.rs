//! A client in another language, driven as `tests/clients/run` describes.

use std::{
    collections::HashMap,
    net::SocketAddr,
    process::Stdio,
    sync::{Arc, Mutex},
};

use anyhow::{Context, anyhow, ensure};
use lameduck::lock;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
    sync::oneshot,
};

const RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../clients/run");

#[derive(Debug)]
pub(super) struct Foreign {
    jobs: tokio::sync::Mutex<ChildStdin>,
    waiting: Arc<Mutex<HashMap<String, oneshot::Sender<String>>>>,
    _process: Child,
}

impl Foreign {
    pub(super) async fn start(
        language: &str,
        protocol: &str,
        address: SocketAddr,
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(RUN);
        command.args([language, protocol, &address.to_string()]).kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (jobs, output) = process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        let mut outcomes = BufReader::new(output).lines();
        let greeting = outcomes.next_line().await?;
        ensure!(greeting.as_deref() == Some("ready"), "the {language} client did not start");

        let this = Self { jobs: jobs.into(), waiting: Arc::default(), _process: process };
        let waiting = Arc::clone(&this.waiting);
        tokio::spawn(async move {
            while let Ok(Some(line)) = outcomes.next_line().await {
                if let Some((id, outcome)) = line.split_once(' ')
                    && let Some(caller) = lock(&waiting).remove(id)
                {
                    let _ = caller.send(outcome.to_owned());
                }
            }
            lock(&waiting).clear();
        });
        Ok(this)
    }

    pub(super) async fn call(&self, id: u64, job: &str) -> anyhow::Result<String> {
        let (caller, outcome) = oneshot::channel();
        lock(&self.waiting).insert(id.to_string(), caller);
        self.jobs.lock().await.write_all(format!("{job}\n").as_bytes()).await?;
        let outcome = outcome.await.context("the client ended")?;
        outcome.strip_prefix("ok ").map(str::to_owned).ok_or_else(|| anyhow!(outcome))
    }
}
