use std::{ops::Range, time::Duration};

use lameduck::{BoxError, ShutdownGate};
use lameduck_test::{Consumer, MemoryQueue, Verdict, conformance::*, stop_after};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Jobs {
    queue: MemoryQueue<u64>,
    redelivers: bool,
}

impl Fixture for Jobs {
    fn gate(&self, work: Work) -> impl ShutdownGate {
        work.consume(self.queue.clone(), |job| **job)
    }

    async fn publish(&self, ids: Range<u64>) -> Result<(), BoxError> {
        ids.for_each(|id| self.queue.push(id));
        Ok(())
    }

    async fn leftovers(&self) -> Result<u64, BoxError> {
        Ok((self.queue.waiting().len() + self.queue.dead_lettered().len()) as u64)
    }

    fn redelivers(&self) -> bool {
        self.redelivers
    }
}

async fn check_as(queue: fn() -> MemoryQueue<u64>, redelivers: bool) -> Result<(), Failures> {
    check(async || anyhow::Ok(Jobs { queue: queue(), redelivers })).await
}

#[tokio::test(start_paused = true)]
async fn both_kinds_conform_and_neither_passes_for_the_other() -> Result<(), Failures> {
    check_as(MemoryQueue::new, true).await?;
    check_as(MemoryQueue::without_redelivery, false).await?;
    assert!(check_as(MemoryQueue::new, false).await.is_err());
    assert!(check_as(MemoryQueue::without_redelivery, true).await.is_err());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_was_not_started_waits_in_its_order() {
    let queue = MemoryQueue::from_iter("abcde".chars());
    let consumer = Consumer::new(queue.clone()).concurrency(1).prefetch(3);
    let gate = consumer.handle(async |letter, _| {
        sleep(2 * SECOND).await;
        anyhow::Ok(if *letter == 'a' { Verdict::DeadLetter } else { Verdict::Ack })
    });
    assert!(stop_after(3 * SECOND, gate).await.is_clean());
    assert_eq!((queue.dead_lettered(), queue.acked()), (vec!['a'], vec!['b']));
    assert_eq!(queue.waiting(), ['c', 'd', 'e']);
}
