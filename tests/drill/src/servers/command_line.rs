use std::time::Duration;

use clap::Args;
use futures_util::future::try_join_all;

use super::{Client, ServerDrill};
use crate::{Program, Subject, table};

/// The arguments of `drill servers`.
#[derive(Args, Debug)]
pub struct CommandLine {
    /// Each gets a drill of its own. They run side by side.
    #[arg(required = true)]
    clients: Vec<Client>,
    #[arg(long, default_value_t = 50)]
    restarts: usize,
    #[arg(long, default_value_t = 16)]
    callers: usize,
    /// Jobs take no time and callers never pause.
    #[arg(long)]
    back_to_back: bool,
    /// Milliseconds from the signal until a worker stops listening.
    #[arg(long, default_value_t = 300)]
    notice: u64,
    /// Milliseconds of round trip between the callers and the workers.
    #[arg(long, default_value_t = 0)]
    delay: u64,
    #[arg(long, default_value = "lameduck")]
    subject: Subject,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl CommandLine {
    /// Runs the drills, and prints their table.
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { clients, restarts, callers, back_to_back, notice, delay, subject, seed } = self;
        let (notice, round_trip) = (Duration::from_millis(notice), Duration::from_millis(delay));
        let drills = clients.into_iter().map(async |client| {
            let program = Program::current(subject)?;
            let drill = ServerDrill {
                program,
                client,
                restarts,
                callers,
                back_to_back,
                notice,
                round_trip,
                seed,
            };
            anyhow::Ok((format!("{client:?}"), drill.run(|_| ()).await?))
        });
        let columns = try_join_all(drills).await?;
        print!("{}", table(columns.iter().map(|(client, figures)| (&**client, figures))));
        for (client, figures) in &columns {
            if let Some(error) = figures.failed_calls.iter().flatten().next() {
                println!("{client} first failed with: {error}");
            }
        }
        let perfect = columns.iter().all(|(_, figures)| figures.ensure_perfect().is_ok());
        anyhow::ensure!(perfect, "callers noticed the restarts");
        Ok(())
    }
}
