#![doc = include_str!("../README.md")]

mod rule;
mod schedule;
mod tick;
mod timer;

pub use jiff;
pub use lameduck_consumer::Context;
pub use schedule::{Missed, Schedule, ScheduleGate};
pub use tick::Tick;
