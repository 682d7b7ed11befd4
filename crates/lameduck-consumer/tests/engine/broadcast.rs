use futures_util::stream;
use lameduck_consumer::{Broadcast, Feed, Session, Settlement, Source};

use super::*;

/// Has this many messages in its client's buffer when it is paused.
struct Topic(u64);

struct Subscription(u64, Feed<Job>);

impl Source for Topic {
    type Message = Job;
    type Session = Subscription;

    async fn open(&mut self, feed: Feed<Job>) -> Result<Subscription, SourceError> {
        Ok(Subscription(self.0, feed))
    }
}

impl Session for Subscription {
    type Message = Job;

    async fn receive(&self) -> Result<(), SourceError> {
        let (client, mut buffer) = tokio::sync::mpsc::unbounded_channel();
        let stop = async {
            self.1.paused().await;
            (0..self.0).try_for_each(|id| client.send(Job { id, handback: Handback::Impossible }))
        };
        let messages = stream::poll_fn(|cx| buffer.poll_recv(cx));
        Ok(Broadcast::new(&self.1).take_until(messages, stop).await.ok_or("it ended")??)
    }

    async fn settle(&self, _: &[Settlement<Job>]) -> Result<(), SourceError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn the_whole_buffer_is_handled_and_what_does_not_fit_is_reported_lost() {
    let report = run(10, Consumer::new(Topic(1_218)).handle(|_, _| nap(1))).await;
    assert!(report.is_clean() && report.gates[0].summary.finished == 1_218, "{report}");

    let report = run(10, Consumer::new(Topic(1_218)).prefetch(1_000).handle(|_, _| nap(1))).await;
    assert_unclean(&report, "lost 218");
    assert_eq!(report.gates[0].summary.finished, 1_000);
}
