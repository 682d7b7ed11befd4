//! The harness starts copies of its own executable, so that one `cargo run` builds all it needs.

use std::{
    path::PathBuf,
    process::{ExitCode, Termination},
};

use clap::ValueEnum;
use tokio::process::Command;

const VARIABLE: &str = "DRILL_SUBJECT";

/// What a process under test runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Subject {
    /// The worker, on lameduck.
    Lameduck,
    /// The same jobs in the client library's documented loop, with its documented shutdown.
    Plain,
    /// A program that misbehaves in the way that its argument names.
    #[value(hide = true)]
    Scenario,
}

/// An executable whose `main` is [`main`], and what it should run.
#[derive(Clone, Debug)]
pub struct Program {
    /// The executable.
    pub path: PathBuf,
    /// What it runs.
    pub subject: Subject,
}

impl Program {
    /// This executable.
    pub fn current(subject: Subject) -> anyhow::Result<Self> {
        Ok(Self { path: std::env::current_exe()?, subject })
    }

    /// A command that runs it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env(VARIABLE, format!("{:?}", self.subject)).env("RUST_BACKTRACE", "0");
        command
    }
}

/// Runs `harness`, unless this process was started by a harness to be its subject.
pub fn main(harness: impl AsyncFnOnce() -> anyhow::Result<()>) -> ExitCode {
    let subject = std::env::var(VARIABLE).ok().and_then(|name| Subject::from_str(&name, true).ok());
    match subject {
        Some(Subject::Lameduck) => worker::main().report(),
        Some(Subject::Plain) => crate::plain::main().report(),
        Some(Subject::Scenario) => crate::scenarios::main().report(),
        None => {
            let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from);
            runtime.and_then(|runtime| runtime.block_on(harness())).report()
        }
    }
}
