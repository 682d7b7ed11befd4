//! The rest of the adapter's interface.

use futures_util::{StreamExt, TryStreamExt};
use lameduck_rabbitmq::lapin::{BasicProperties, options::BasicConsumeOptions};

use super::*;

#[tokio::test]
async fn a_reply_sent_during_the_drain_arrives() -> Result<()> {
    const DIRECT: &str = "amq.rabbitmq.reply-to";
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Quorum).await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies =
        rig.channel.basic_consume(DIRECT.into(), "".into(), no_ack, Default::default()).await?;
    let asks = BasicProperties::default().with_reply_to(DIRECT.into());
    rig.publish_with(&["ping".into()], asks.with_correlation_id("42".into())).await?;

    let gate = consumer(&rig).handle(async |request, cx| {
        cx.stopping().cancelled().await;
        request.reply(request.body().to_ascii_uppercase()).await
    });
    let service = Service::start(gate).await?;
    service.holds(1).await?;
    service.stop().await?;

    let reply = drill::patiently("the reply", replies.try_next()).await??.unwrap();
    assert_eq!(reply.data, b"PING");
    assert_eq!(reply.properties.correlation_id(), &Some("42".into()));
    assert_eq!(rig.leftovers().await?, waiting(0));
    Ok(())
}

#[tokio::test]
async fn two_streams_share_a_channel_and_its_prefetch_without_acking_for_each_other() -> Result<()>
{
    let _broker = share_broker().await;
    let (acked, dropped) = (Rigged::new(Kind::Quorum).await?, Rigged::new(Kind::Quorum).await?);
    let channel =
        Connection::connect(&acked.url, Default::default()).await?.create_channel().await?;
    channel.basic_qos(40, Default::default()).await?;
    let duck = lameduck::Lameduck::embedded().build()?;
    let stream =
        |rig: &Rigged| Consumer::new(Queue::on_channel(channel.clone(), &rig.name)).stream();
    let ((first, mut to_ack), (second, mut to_drop)) = (stream(&acked), stream(&dropped));
    duck.add("second", second);
    let service = Service::start_with(duck, first).await?;

    dropped.publish(&jobs([0; 5])).await?;
    let unsettled: Vec<_> = to_drop.by_ref().take(5).collect().await;
    acked.publish(&jobs([0; 40])).await?;
    let all_forty = to_ack.by_ref().take(40).collect::<Vec<_>>();
    drill::patiently("the channel's prefetch", all_forty).await?.into_iter().for_each(|d| d.ack());

    service.tracker.shut_down();
    drop(unsettled);
    assert!(to_ack.next().await.is_none() && to_drop.next().await.is_none());
    service.stop().await?;
    assert!(!channel.status().connected());
    assert_eq!((acked.leftovers().await?, dropped.leftovers().await?), (waiting(0), waiting(5)));
    Ok(())
}

#[tokio::test]
async fn an_exclusive_consumer_hands_over_to_one_that_was_refused() -> Result<()> {
    let _broker = share_broker().await;
    let rig = Rigged::new(Kind::Classic).await?;
    rig.publish(&jobs([0; 41])).await?;
    let exclusive = || Consumer::new(Queue::connect(&rig.url, &rig.name).exclusive());
    // Enough acks for a barrier, which the broker refuses to an exclusive consumer.
    let gate = exclusive().concurrency(41).handle(async |message, cx| {
        cx.stopping().cancelled().await;
        if id(&message) == 0 { cx.checkpoint() } else { Ok(()) }
    });
    let first = Service::start(gate).await?;
    first.holds(41).await?;

    let (second, _) = tokio::try_join!(
        Service::start(exclusive().handle(finish_during_the_drain)),
        first.stop()
    )?;
    second.holds(1).await?;
    second.stop().await?;
    assert_eq!(rig.leftovers().await?, waiting(0));
    Ok(())
}
