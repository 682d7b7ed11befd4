//! Interval and cron jobs that finish their run, and start no other, when the process is told to
//! stop.
//!
//! ```
//! use std::time::Duration;
//! use lameduck::{Lameduck, Report};
//! use lameduck_schedule::{Context, Schedule, Tick};
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<Report> {
//!     let duck = Lameduck::from_env()?;
//!     duck.add("invoices", Schedule::cron("0 3 * * MON-FRI", "Europe/Berlin").handle(invoice));
//!     duck.add("refresh", Schedule::every(Duration::from_secs(30)).handle(async |_tick, _cx| {
//!         anyhow::Ok(())
//!     }));
//! #   duck.tracker().shut_down();
//!     Ok(duck.run().await)
//! }
//!
//! async fn invoice(tick: Tick, cx: Context) -> anyhow::Result<()> {
//!     for customer in 0..10_000 {
//!         cx.checkpoint()?; // During a shutdown, the run ends here.
//!         println!("invoicing {customer} for {}", tick.due().date());
//!     }
//!     Ok(())
//! }
//! ```
//!
//! At the shutdown a run in progress is awaited, a tick that falls due is skipped, and a future one
//! never delays the exit.

mod rule;
mod schedule;
mod tick;
mod timer;

pub use jiff;
pub use lameduck_consumer::Context;
pub use schedule::{Missed, Schedule, ScheduleGate};
pub use tick::Tick;
