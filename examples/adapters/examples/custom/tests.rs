//! The adapter passes the conformance suite, and each of the usual mistakes fails it.

use std::{ops::Range, sync::Arc, time::Duration};

use lameduck::{BoxError, ShutdownGate};
use lameduck_consumer::{Consumer, Feed, Outcome, Session, Settlement, Source, SourceError};
use lameduck_test::conformance::{Failures, Fixture, PATIENCE, Stage, Work, check};

use crate::{
    adapter::{Job, JobQueue, Poller, receipts},
    cloud::Client,
};

struct Queue<S>(Client, S);

impl<S: Source<Message = Job>, F: Fn(JobQueue) -> S> Fixture for Queue<F> {
    fn gate(&self, work: Work) -> impl ShutdownGate {
        work.consume(self.1(JobQueue(self.0.clone())), |job| job.body().parse().unwrap())
    }

    async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError> {
        ids.for_each(|id| self.0.send(id.to_string()));
        Ok(())
    }

    async fn leftovers(&self) -> Result<u64, BoxError> {
        Ok(self.0.count() as u64)
    }
}

async fn conforms<S: Source<Message = Job>>(
    adapter: impl Fn(JobQueue) -> S + Copy,
) -> Result<(), Failures> {
    check(async || anyhow::Ok(Queue(Client::new(10 * PATIENCE), adapter))).await
}

#[tokio::test(start_paused = true)]
async fn the_adapter_conforms() -> Result<(), Failures> {
    conforms(|queue| queue).await
}

#[tokio::test(start_paused = true)]
async fn a_handler_outlasts_the_visibility_timeout() {
    let client = Client::new(Duration::from_secs(1));
    client.send("slow".into());
    let gate = Consumer::new(JobQueue(client.clone())).handle(async |_, _| {
        tokio::time::sleep(Duration::from_secs(3)).await;
        anyhow::Ok(())
    });
    let report = lameduck_test::stop_after(Duration::from_secs(10), gate).await;
    assert_eq!((report.gates[0].summary.finished, client.count()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn each_mistake_fails_the_suite() {
    for (mistake, stage, problem) in [
        (Mistake::AcksFirst, Stage::Overdue, "were lost or stranded"),
        (Mistake::NacksOnPause, Stage::Queued, "were lost or stranded"),
        (Mistake::DropsAReceive, Stage::Arriving, "were lost or stranded"),
        (Mistake::DropsLateAcks, Stage::Running, "still has 1 messages that are done"),
    ] {
        let failures = conforms(|queue| Broken(queue, mistake)).await.unwrap_err();
        println!("{mistake:?}: {failures}");
        assert!(failures.at(stage).is_some_and(|found| found.contains(problem)));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    AcksFirst,
    /// It refuses what comes during the drain, while it is still taking messages.
    NacksOnPause,
    DropsAReceive,
    DropsLateAcks,
}

struct Broken<T>(T, Mistake);

impl Source for Broken<JobQueue> {
    type Message = Job;
    type Session = Broken<Poller>;

    async fn open(&mut self, feed: Feed<Job>) -> Result<Broken<Poller>, SourceError> {
        Ok(Broken(self.0.open(feed).await?, self.1))
    }
}

impl Session for Broken<Poller> {
    type Message = Job;

    async fn receive(&self) -> Result<(), SourceError> {
        let Poller { client, lane, polls_ended } = &self.0;
        let poll = async |most| {
            let received = client.receive(most).await?;
            Ok::<_, SourceError>(Vec::from_iter(received.into_iter().map(Arc::new).map(Job)))
        };
        match self.1 {
            Mistake::AcksFirst => {
                while let Some(room) = lane.room().await {
                    let jobs = poll(room).await?;
                    client.delete(receipts(&jobs)).await?;
                    lane.deliver(jobs);
                }
            }
            Mistake::NacksOnPause => {
                self.0.receive().await?;
                while lane.room_now() < lane.feed().window() {
                    client
                        .hide_for(receipts(&poll(Work::CONCURRENCY).await?), Duration::ZERO)
                        .await?;
                }
            }
            Mistake::DropsAReceive => tokio::select! {
                received = self.0.receive() => received?,
                () = lane.feed().paused() => {}
            },
            Mistake::DropsLateAcks => self.0.receive().await?,
        }
        polls_ended.cancel();
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Job>]) -> Result<(), SourceError> {
        let drops_acks = self.1 == Mistake::DropsLateAcks && self.0.lane.feed().is_paused();
        let sent = settled.iter().filter(|s| !drops_acks || s.outcome != Outcome::Ack);
        self.0.settle(&Vec::from_iter(sent.cloned())).await
    }
}
