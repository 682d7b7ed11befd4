//! ruststream, with raw payloads and each broker's at-least-once settings.

use std::{future::pending, num::NonZero};

use ruststream::prelude::*;
use ruststream_lapin::prelude::{LapinBroker, RabbitQueue};
use ruststream_nats::prelude::{JetStreamSubject, NatsBroker};
use ruststream_rdkafka::prelude::{Commit, KafkaBroker, KafkaTopic, StartOffset};

use crate::{ARGS, Transport, note_handled};

#[derive(Deserialized)]
struct Raw<'a>(&'a [u8]);

fn handle(message: &Raw<'_>) -> HandlerOutcome {
    std::hint::black_box(message.0);
    note_handled(1);
    HandlerOutcome::ack()
}

#[subscriber(RabbitQueue::new(ARGS.source.clone()))]
async fn from_queue(message: &Raw<'_>) -> HandlerOutcome {
    handle(message)
}

#[subscriber(
    KafkaTopic::new(ARGS.source.clone())
        .group(ARGS.group.clone())
        .start(StartOffset::Earliest)
        .commit(Commit::Tracked)
        .config("fetch.queue.backoff.ms", "10")
)]
async fn from_topic(message: &Raw<'_>) -> HandlerOutcome {
    handle(message)
}

#[subscriber(JetStreamSubject::new(ARGS.source.clone(), ARGS.source.clone()).durable("peer"))]
async fn from_stream(message: &Raw<'_>) -> HandlerOutcome {
    handle(message)
}

pub async fn consume(workers: usize) -> anyhow::Result<()> {
    let (app, url) = (RustStream::new(AppInfo::new("peer", "0")), ARGS.url.as_str());
    let workers = NonZero::try_from(workers)?;
    let app = match ARGS.transport {
        Transport::Rabbitmq => {
            let broker = LapinBroker::new(url).prefetch(ARGS.prefetch.try_into()?);
            app.with_broker(broker, |b| _ = b.include(from_queue.workers(workers)))
        }
        Transport::Kafka => {
            app.with_broker(KafkaBroker::new([url]), |b| _ = b.include(from_topic.workers(workers)))
        }
        Transport::Jetstream => {
            app.with_broker(NatsBroker::new(url), |b| _ = b.include(from_stream.workers(workers)))
        }
        Transport::RedisStream => anyhow::bail!("ruststream is not measured on Redis"),
    };
    Ok(app.run_until(pending::<()>()).await?)
}
