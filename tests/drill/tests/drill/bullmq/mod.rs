mod faults;
mod stopping;
mod usage;

use std::time::Duration;

use drill::{
    Ledger, Process, Rig, patiently,
    rigs::bullmq::{Queue as Rigged, connection},
};
use lameduck_bullmq::{
    Consumer, Context, Job, Queue, Verdict,
    bullmq::WorkerOptions,
    serde_json::{Value, json},
};

use crate::{
    promises::{Adapter, id_in},
    support::*,
};

#[tokio::test]
async fn it_conforms() -> Result<()> {
    let source = |rig: &Rigged| Queue::connect_with(options(rig), &rig.name);
    let id = |job: &Job| id_in(job.data()["body"].as_str().unwrap().as_bytes());
    let rig = async || Ok(Rigged::delayed(ROUND_TRIP).await?.without_attempts());
    Adapter { source, id, redelivers: true }.conforms(rig).await
}

/// A worker that looks only when a marker wakes it.
fn options(rig: &Rigged) -> WorkerOptions {
    WorkerOptions { connection: connection(&rig.url), drain_delay: 600, ..Default::default() }
}

fn consumer(rig: &Rigged) -> Consumer<Queue> {
    Consumer::new(Queue::connect_with(options(rig), &rig.name))
}

/// Locks of one second, and a check for stalled jobs ten times as often.
fn vigilant(rig: &Rigged) -> Consumer<Queue> {
    let (lock_duration, lock_renew_time, stalled_interval) = (1_000, Some(100), 100);
    let options =
        WorkerOptions { lock_duration, lock_renew_time, stalled_interval, ..options(rig) };
    Consumer::new(Queue::connect_with(options, &rig.name))
}

async fn succeed(_: Job, _: Context) -> Result<()> {
    Ok(())
}

/// The job as Node sees it, once it is in this state. Ids count from 1.
async fn until_job(rig: &Rigged, id: impl ToString, state: &str) -> Result<Value> {
    let poll = async {
        loop {
            let job = rig.ask("job", id.to_string().into()).await?;
            if job["state"] == state {
                return Ok(job);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    patiently(&format!("a job to be {state}"), poll).await?
}
