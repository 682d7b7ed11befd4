//! A long export that stops at a checkpoint. Press Ctrl-C, run it again, and it resumes.

use std::{io::ErrorKind, time::Duration};

use lameduck::{Lameduck, Report};
use lameduck_schedule::{Context, Schedule, Tick};

const PAGES: u32 = 60;
const BOOKMARK: &str = "export.bookmark";

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    // `at_start` picks up what the last process left, without waiting for the night.
    duck.add("export", Schedule::cron("0 3 * * *", "Europe/Berlin").at_start().handle(export));

    Ok(duck.run().await)
}

async fn export(tick: Tick, cx: Context) -> anyhow::Result<()> {
    let today = format!("{} ", tick.due().date());
    let bookmark = match std::fs::read_to_string(BOOKMARK) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        bookmark => bookmark?,
    };
    for page in bookmark.strip_prefix(&today).map_or(Ok(0), str::parse)?..PAGES {
        cx.checkpoint()?; // During a shutdown the run ends here, and the exit is clean.
        tokio::time::sleep(Duration::from_millis(500)).await;
        println!("exported page {page}");
        std::fs::write(BOOKMARK, format!("{today}{}", page + 1))?;
    }
    Ok(())
}
