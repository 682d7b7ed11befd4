//! Runs the real binaries against the brokers that `tests/run` starts.

mod books;
mod callers;
mod deployment;
mod replica;
mod restarts;
mod usage;
