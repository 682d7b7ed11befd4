use std::{process::Stdio, time::Duration};

use anyhow::{Context, bail};
use nix::{sys::signal, unistd::Pid};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};
use worker::unix_micros;

use crate::{Signal, patiently};

/// A process under test. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    log: NamedTempFile,
    signalled: Option<i64>,
}

/// How a process ended. Times are on the journal's clock.
#[derive(Clone, Debug)]
pub struct Exit {
    /// Its process id.
    pub pid: u32,
    /// Its exit code, unless a signal killed it.
    pub code: Option<i32>,
    /// Just before it was first signalled.
    pub signalled: Option<i64>,
    /// When it was seen to be gone.
    pub at: i64,
    /// Its standard error.
    pub log: String,
}

impl Process {
    /// Starts `command`, without waiting for it to be ready.
    pub fn spawn(command: &mut Command) -> anyhow::Result<Self> {
        let log = NamedTempFile::new()?;
        Self::spawn_with(command.stderr(log.reopen()?), log)
    }

    /// Starts `command` with a standard error that nobody reads, so that it fills up.
    pub fn spawn_unread(command: &mut Command) -> anyhow::Result<Self> {
        Self::spawn_with(command.stderr(Stdio::piped()), NamedTempFile::new()?)
    }

    fn spawn_with(command: &mut Command, log: NamedTempFile) -> anyhow::Result<Self> {
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let stdout = BufReader::new(child.stdout.take().context("no standard output")?).lines();
        Ok(Self { pid: child.id().context("no process id")?, child, stdout, log, signalled: None })
    }

    /// Starts `command`, and waits until it prints `ready`.
    pub async fn start(command: &mut Command) -> anyhow::Result<Self> {
        let mut process = Self::spawn(command)?;
        process.prints("ready").await?;
        Ok(process)
    }

    /// Waits for this line on its standard output.
    pub async fn prints(&mut self, expected: &str) -> anyhow::Result<()> {
        while let Ok(Ok(Some(line))) = patiently(expected, self.stdout.next_line()).await {
            if line == expected {
                return Ok(());
            }
        }
        bail!("the process never printed {expected:?}. Its log:\n{}", self.log()?)
    }

    /// Waits for this text on its standard error.
    pub async fn logs(&self, expected: &str) -> anyhow::Result<()> {
        let appears = async {
            while !self.log()?.contains(expected) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        patiently(expected, appears).await.with_context(|| self.log().unwrap_or_default())?
    }

    /// A worker's memory, tasks, threads and open files, each with its unit. Linux only.
    ///
    /// Mapped files are left out of the memory, since their eviction could hide a leak.
    pub async fn gauges(&mut self) -> anyhow::Result<[(&'static str, u64); 4]> {
        signal::kill(Pid::from_raw(self.pid.try_into()?), Signal::SIGUSR1)?;
        let tasks = patiently("a count of tasks", self.stdout.next_line()).await??;
        let tasks = tasks.context("the worker has ended")?.parse()?;
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.pid))?.count() as u64;
        let (memory, threads) = (self.status("RssAnon")?, self.status("Threads")?);
        Ok([("KiB", memory), ("tasks", tasks), ("threads", threads), ("files", files)])
    }

    /// A number from Linux's status of the process.
    pub(crate) fn status(&self, name: &str) -> anyhow::Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
        Ok(value.with_context(|| format!("the status has no {name}"))?.parse()?)
    }

    /// The time that its threads have spent on a core. Linux only.
    pub(crate) fn cpu_time(&self) -> anyhow::Result<Duration> {
        let nanos = std::fs::read_dir(format!("/proc/{}/task", self.pid))?.map(|thread| {
            let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            anyhow::Ok(times.split(' ').next().unwrap_or_default().parse::<u64>()?)
        });
        nanos.sum::<Result<_, _>>().map(Duration::from_nanos)
    }

    pub(crate) fn log(&self) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(self.log.path())?)
    }

    /// Sends it a signal.
    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.signalled.get_or_insert_with(unix_micros);
        Ok(signal::kill(Pid::from_raw(self.pid.try_into()?), signal)?)
    }

    /// Waits until it is gone.
    pub async fn exit(mut self) -> anyhow::Result<Exit> {
        let status = patiently("a process to exit", self.child.wait()).await;
        let (at, log) = (unix_micros(), self.log()?);
        let code = status.with_context(|| log.clone())??.code();
        Ok(Exit { pid: self.pid, code, signalled: self.signalled, at, log })
    }

    /// Sends SIGTERM, and waits until it is gone.
    pub async fn terminate(mut self) -> anyhow::Result<Exit> {
        self.signal(Signal::SIGTERM)?;
        self.exit().await
    }
}

impl Exit {
    /// The time from the first signal until it was gone.
    pub fn took(&self) -> Duration {
        Duration::from_micros(self.signalled.map_or(0, |signalled| self.at.abs_diff(signalled)))
    }
}
