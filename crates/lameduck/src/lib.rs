#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Lameduck`] owns the signals and the time budget, and runs the shutdown.
//! - A [`ShutdownGate`] is one source of work: a consumer, a server, a schedule. The adapter
//!   crates, such as `lameduck-rabbitmq`, provide them.
//! - The [`Tracker`] counts everything that the process still owes.
//! - The [`Report`] says how the stop went, and is the process's exit code.

mod builder;
mod duck;
mod error;
mod gate;
mod gate_context;
mod lifecycle;
mod plan;
mod process;
mod report;
mod retryable;
mod settings;
mod shutting_down;
mod tracker;

pub use builder::Builder;
pub use duck::{GateOptions, Lameduck};
pub use error::{BoxError, SetupError, catch_panic};
pub use gate::{Role, ShutdownGate, Summary, Unfinished};
pub use gate_context::GateContext;
pub use plan::HookOutput;
pub use report::{Cause, GateReport, Phases, Report, Step};
pub use shutting_down::ShuttingDown;
pub use tokio_util::sync::CancellationToken;
pub use tracker::{Guard, Label, Pass, Tracker};

/// Locks a mutex even after a panic elsewhere: the shutdown has to go on.
#[doc(hidden)]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
