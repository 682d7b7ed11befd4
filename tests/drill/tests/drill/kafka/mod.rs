mod commits;
mod faults;
mod groups;
mod restarts;
mod usage;

use std::{sync::Arc, time::Duration};

use drill::{
    Ledger, Process, Rig,
    rigs::kafka::{Protocol, Topic},
};
use lameduck_kafka::{Consumer, Context, Message, Topics, rdkafka::producer::FutureRecord};

use crate::{
    promises::{self, id_in},
    support::*,
};

const PROTOCOLS: [Protocol; 3] = [Protocol::Eager, Protocol::Cooperative, Protocol::Consumer];

async fn topic(partitions: i32) -> Result<Topic> {
    Topic::new(partitions, Protocol::Consumer).await
}

fn topics(rig: &Topic) -> Topics {
    Topics::connect_with(&rig.config(), [&rig.name])
}

fn id(message: &Message) -> u64 {
    id_in(message.body())
}

async fn noting(source: Topics, seen: &Seen) -> Result<Service> {
    noting_with(source, id, seen).await
}

/// Publishes jobs to one partition, without keys.
async fn publish_to(rig: &Topic, partition: i32, jobs: &[String]) -> Result<()> {
    let record = |job| FutureRecord::to(&rig.name).partition(partition).payload(job);
    rig.send(jobs.iter().map(String::as_bytes).map(record)).await
}

async fn commits_reach(rig: &Topic, offsets: &[i64]) -> Result<()> {
    let reach = async {
        while !rig.committed().await?.into_iter().eq(offsets.iter().copied().map(Some)) {}
        Ok(())
    };
    drill::patiently(&format!("the commits {offsets:?}"), reach).await?
}
