//! shove, with raw payloads and no handler timeout.

use std::{future::pending, time::Duration};

use shove::{
    BatchConsumerOptions, BatchMessageHandler, Broker, ConsumerOptions, HasBatchConsumption, Kafka,
    MessageHandler, MessageMetadata, Nats, Outcome, RabbitMq, RawBytesCodec, Redis,
    TopologyBuilder,
    kafka::{KafkaAutoOffsetReset::Earliest, KafkaConfig},
    nats::NatsConfig,
    rabbitmq::RabbitMqConfig,
    redis::{RedisConfig, RedisMode},
};

use crate::{ARGS, Transport, note_handled};

shove::define_topic!(
    Backlog,
    Vec<u8>,
    TopologyBuilder::new(&ARGS.source).build(),
    codec = RawBytesCodec
);

struct Handler;

impl MessageHandler<Backlog> for Handler {
    type Context = ();

    async fn handle(&self, _: Vec<u8>, _: MessageMetadata, (): &()) -> Outcome {
        note_handled(1);
        Outcome::Ack
    }
}

impl BatchMessageHandler<Backlog> for Handler {
    type Context = ();

    async fn handle_batch(&self, batch: Vec<(Vec<u8>, MessageMetadata)>, (): &()) -> Outcome {
        note_handled(batch.len());
        Outcome::Ack
    }
}

pub async fn consume(in_batches: bool) -> anyhow::Result<()> {
    let (url, group) = (ARGS.url.clone(), ARGS.group.as_str());
    match ARGS.transport {
        Transport::Rabbitmq => {
            let broker = Broker::<RabbitMq>::new(RabbitMqConfig::new(url)).await?;
            run(broker, in_batches, Default::default(), Default::default()).await
        }
        Transport::Kafka => {
            let single = ConsumerOptions::<Kafka>::new().with_group_id(group);
            let batches = BatchConsumerOptions::<Kafka>::new().with_group_id(group);
            let (single, batches) =
                (single.with_auto_offset_reset(Earliest), batches.with_auto_offset_reset(Earliest));
            run(Broker::new(KafkaConfig::new(url)).await?, in_batches, single, batches).await
        }
        Transport::Jetstream => {
            let broker = Broker::<Nats>::new(NatsConfig::new(url)).await?;
            run(broker, in_batches, Default::default(), Default::default()).await
        }
        Transport::RedisStream => {
            let config = RedisConfig::new(RedisMode::Standalone { url }).with_group(group);
            let broker = Broker::<Redis>::new(config).await?;
            run(broker, in_batches, Default::default(), Default::default()).await
        }
    }
}

async fn run<B: HasBatchConsumption>(
    broker: Broker<B>,
    in_batches: bool,
    single: ConsumerOptions<B>,
    batches: BatchConsumerOptions<B>,
) -> anyhow::Result<()> {
    if in_batches {
        let options = batches.with_max_batch_size(ARGS.prefetch.into()).without_handler_timeout();
        let options = options.with_max_batch_age(Duration::from_millis(5));
        return Ok(broker.batch_consumer().run::<Backlog, _>(Handler, (), options).await?);
    }
    let options = single.with_prefetch_count(ARGS.prefetch).with_concurrent_processing(true);
    let mut supervisor = broker.consumer_supervisor();
    supervisor.register::<Backlog, _>(Handler, options.without_handler_timeout())?;
    let outcome = supervisor.run_until_timeout(pending(), Duration::ZERO).await;
    anyhow::bail!("{outcome:?}")
}
