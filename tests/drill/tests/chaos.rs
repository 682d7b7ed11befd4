//! A short run of the chaos drill. It restarts the brokers, so it is a test program of its own.

use drill::{Chaos, Program, Subject, Subjected};

#[tokio::test]
async fn every_adapter_keeps_its_promises_through_every_fault() -> anyhow::Result<()> {
    let program = Program { path: env!("CARGO_BIN_EXE_drill").into(), subject: Subject::Lameduck };
    Chaos { program, seed: 1 }.run_all(&Vec::from_iter(Subjected::all())).await
}
