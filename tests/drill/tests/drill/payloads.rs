//! Bodies that are empty, not text, or as large as the broker takes, and messages without a key.

use drill::{
    Rig, patiently,
    rigs::{self, Leftovers},
};
use lameduck_consumer::{Consumer, Source};
use tokio::sync::mpsc;

use crate::support::*;

const MIB: usize = 1 << 20;
/// For Redis and MQTT, whose limits of 512 and 256 MiB would take too long.
const LARGE: usize = 16 * MIB;

/// Each body must reach a handler as it was sent, and be settled.
async fn arrive_as_sent<S: Source>(
    (rig, source): (&impl Rig, S),
    largest: usize,
    body: fn(&S::Message) -> Vec<u8>,
    publish: impl AsyncFn(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let (sender, mut received) = mpsc::unbounded_channel();
    let gate = Consumer::new(source).handle(async move |message, _| sender.send(body(&message)));
    let service = Service::start(gate).await?;
    let binary = b"\xff\xfe\0\r\n\xc3\x28";
    for length in [0, binary.len(), largest] {
        let mut sent = binary.repeat(length.div_ceil(binary.len()));
        sent.truncate(length);
        publish(sent.clone()).await?;
        let arrived = patiently("the message", received.recv()).await?;
        assert!(arrived == Some(sent), "the body of {length} bytes was changed");
    }
    assert_eq!(service.stop().await?.gates[0].summary.finished, 3);
    assert_eq!(rig.leftovers().await?, Leftovers::default());
    Ok(())
}

#[tokio::test]
async fn rabbitmq_without_a_routing_key() -> Result<()> {
    use lameduck_rabbitmq::{Message, Queue, lapin};

    let _broker = crate::rabbitmq::share_broker().await;
    let rig = rigs::rabbitmq::Queue::new(rigs::rabbitmq::Kind::Quorum).await?;
    let (channel, name) = (&rig.channel, || rig.name.as_str().into());
    let (kind, none) = (lapin::ExchangeKind::Fanout, lapin::types::FieldTable::default);
    let passing =
        lapin::options::ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    channel.exchange_declare(name(), kind, passing, none()).await?;
    channel.queue_bind(name(), name(), "".into(), Default::default(), none()).await?;
    let publish = async |body: Vec<u8>| {
        let (options, properties) = Default::default();
        channel.basic_publish(name(), "".into(), options, &body, properties).await?.await?;
        Ok(())
    };
    let body = |message: &Message| [message.routing_key().as_bytes(), message.body()].concat();
    arrive_as_sent((&rig, Queue::connect(&rig.url, &rig.name)), 16 * MIB, body, &publish).await?;
    let refusal = publish(vec![0; 16 * MIB + 1]).await.unwrap_err().to_string();
    assert!(refusal.contains("larger than"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn nats() -> Result<()> {
    let rig = rigs::nats::Subject::new(None).await?;
    let source = lameduck_nats::Subject::connect(&rig.route.url, &rig.name);
    let publish =
        async |body: Vec<u8>| Ok(rig.client.publish(rig.name.clone(), body.into()).await?);
    let limit = rig.client.server_info().max_payload;
    arrive_as_sent((&rig, source), limit, |message| message.body().into(), publish).await
}

#[tokio::test]
async fn jetstream() -> Result<()> {
    let rig = rigs::nats::Stream::new(rigs::nats::Stream::patient(), None).await?;
    let source = lameduck_nats::JetStream::connect(&rig.route.url, &rig.name, rigs::nats::GROUP);
    let publish = async |body: Vec<u8>| {
        rig.context.publish(rig.name.clone(), body.into()).await?.await?;
        Ok(())
    };
    let limit = rig.context.client().server_info().max_payload;
    arrive_as_sent((&rig, source), limit, |message| message.body().into(), publish).await
}

#[tokio::test]
async fn redis_stream_with_a_field_name_that_is_not_text() -> Result<()> {
    use lameduck_redis::{Entry, Stream, redis::AsyncTypedCommands};

    let rig = rigs::redis::Stream::new("REDIS_URL", None).await?;
    let source = Stream::connect(&rig.route.url, &rig.name, rigs::redis::GROUP);
    let publish = async |body: Vec<u8>| {
        rig.connection.clone().xadd(&rig.name, "*", &[(b"\xff", body)]).await?;
        Ok(())
    };
    let body = |entry: &Entry| entry.get("body").or(entry.get(b"\xff")).unwrap().into();
    arrive_as_sent((&rig, source), LARGE, body, publish).await
}

#[tokio::test]
async fn redis_pubsub() -> Result<()> {
    use lameduck_redis::{Channel, redis};

    let rig = rigs::redis::Channel::new("REDIS_URL", None).await?;
    let (client, name) = (redis::Client::open(&*rig.route.url)?, &rig.name);
    let publish = async |body: Vec<u8>| {
        Ok(redis::cmd("PUBLISH").arg(name).arg(body).exec(&mut client.get_connection()?)?)
    };
    let source = Channel::connect(&rig.route.url, name);
    arrive_as_sent((&rig, source), LARGE, |message| message.body().into(), publish).await
}

#[tokio::test]
async fn mqtt() -> Result<()> {
    use lameduck_mqtt::Subscription;

    let rig = rigs::mqtt::Topic::new(rigs::mqtt::Kind::Persistent, None).await?;
    let source = Subscription::connect(&rig.route.url, [&rig.name]).persistent(&rig.name);
    let publisher = source.publisher();
    let publish = async |body: Vec<u8>| Ok(publisher.publish(&rig.name, body).await?);
    arrive_as_sent((&rig, source), LARGE, |message| message.body().into(), publish).await
}

/// A job's data is JSON, so each byte is sent as a character, and no bytes as no data.
#[tokio::test]
async fn bullmq_without_a_name() -> Result<()> {
    use lameduck_bullmq::{Job, Queue, serde_json::json};

    let rig = rigs::bullmq::Queue::new().await?;
    let publish = async |body: Vec<u8>| {
        let data = String::from_iter(body.into_iter().map(char::from));
        let mut job = json!({ "name": "" });
        if !data.is_empty() {
            job["data"] = data.into();
        }
        rig.ask("add", json!([job])).await.map(drop)
    };
    let body = |job: &Job| job.data().as_str().unwrap_or("").chars().map(|c| c as u8).collect();
    arrive_as_sent((&rig, Queue::connect(&rig.url, &rig.name)), MIB, body, publish).await
}
