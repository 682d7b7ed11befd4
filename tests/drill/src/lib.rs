//! One harness for every adapter: real worker processes, a real broker, steady load, real signals,
//! and a ledger kept outside the library. The demo, the tests and the benchmarks all run it.
//!
//! An adapter adds a [`Rig`] in [`rigs`], a [`Source`], and a baseline in `plain`.

mod chaos;
mod figures;
mod ledger;
mod plain;
pub mod postgres;
mod probes;
mod process;
mod proxy;
mod restarts;
pub mod rigs;
mod scenarios;
pub mod servers;
pub mod soak;
mod sources;
mod subject;

pub use chaos::{Chaos, Subjected};
pub use figures::{Figures, Spread, table};
pub use ledger::{Entry, Ledger};
pub use nix::sys::signal::Signal;
pub use probes::{at_rest, handover, idle_exit, peak_memory};
pub use process::{Exit, Process};
pub use proxy::Proxy;
pub use restarts::{Drill, Load, Stop};
pub use rigs::Rig;
pub use sources::{AnyRig, Source};
pub use subject::{Program, Subject, main};

/// How long the harness waits for anything before it calls it stuck.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(40);

/// Awaits `future`, or fails with `what` once [`PATIENCE`] has run out.
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> anyhow::Result<T> {
    let gave_up = |_| anyhow::anyhow!("gave up waiting for {what}");
    tokio::time::timeout(PATIENCE, future).await.map_err(gave_up)
}
