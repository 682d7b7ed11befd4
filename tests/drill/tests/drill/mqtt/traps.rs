//! What goes wrong with rumqttc and Mosquitto unless the adapter sees to it.

use drill::Signal;
use lameduck::Lameduck;
use lameduck_mqtt::{
    PublishError, PublishOptions,
    rumqttc::{self, Event, LastWill, Outgoing, Packet, v5::mqttbytes::v5::PublishProperties},
};
use worker::mqtt::options_v3;

use super::*;

#[tokio::test]
async fn what_the_broker_still_owes_after_unsuback_is_handled() -> Result<()> {
    for qos in [QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let (rig, ledger) =
            (Topic::with(Kind::Shared, Some(ROUND_TRIP), 3, qos).await?, Ledger::new()?);
        let process = Process::start(&mut worker(&ledger, &rig, 16)).await?;
        rig.publish(&jobs([100; 100])).await?;
        assert_exit(&process.terminate().await?, 0, "finished 100 and returned 0");
    }
    Ok(())
}

#[tokio::test]
async fn what_is_published_while_a_session_is_down_is_handled_once() -> Result<()> {
    for version in [3, 5] {
        let rig = Topic::with(Kind::Persistent, None, version, QoS::AtLeastOnce).await?;
        let ledger = Ledger::new()?;
        let mut command = worker(&ledger, &rig, 16);
        assert_exit(&Process::start(&mut command).await?.terminate().await?, 0, "clean stop");
        rig.publish(&jobs([0; 500])).await?;
        let successor = Process::start(&mut command).await?;
        ledger.awaits(500, |entry| entry.done).await?;
        assert_exit(&successor.terminate().await?, 0, "finished 500 and returned 0");
        assert_eq!((ledger.done()?, rig.leftovers().await?.waiting), (500, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_clean_stop_under_traffic_fires_no_will_and_loses_no_ack() -> Result<()> {
    let rig = Topic::new(Kind::Persistent, Some(ROUND_TRIP)).await?;
    let (mut mourner, will) = (Client::new(&rig.route.direct, "")?, format!("{}/will", rig.name));
    mourner.subscribe(&will, QoS::AtLeastOnce).await?;
    let mut options = options_v3(&rig.route.url, &rig.name)?;
    options.set_clean_session(false).set_last_will(LastWill::new(
        will,
        "",
        QoS::AtLeastOnce,
        false,
    ));
    let source = || Subscription::connect_with(options.clone(), [rig.filter()]);

    let seen = Seen::default();
    rig.publish(&jobs([0; 1_600])).await?;
    for round in 1..=3 {
        let service = noting(source(), &seen).await?;
        seen.awaits(round * 100).await?;
        service.stop().await?;
    }
    assert_eq!(mourner.collect().await?.len(), 0);
    assert_eq!(seen.sorted(), Vec::from_iter(0..1_600 - rig.leftovers().await?.waiting));

    // The same will does fire when the connection is cut.
    let service = noting(source(), &seen).await?;
    rig.route.proxy()?.cut();
    let fired = async { while mourner.collect().await.is_ok_and(|wills| wills.is_empty()) {} };
    drill::patiently("the will", fired).await?;
    service.tracker.shut_down();
    service.report().await.map(drop)
}

#[tokio::test]
async fn keep_alives_flow_while_every_handler_is_busy() -> Result<()> {
    let rig = Topic::new(Kind::Shared, Some(Duration::ZERO)).await?;
    let mut options = options_v3(&rig.route.url, "")?;
    options.set_keep_alive(Duration::from_secs(1));
    let consumer =
        Consumer::new(Subscription::connect_with(options, [rig.filter()])).concurrency(1);
    let service = Service::start(consumer.handle(async |job, _| {
        tokio::time::sleep(Duration::from_secs(if id(&job) == 0 { 3 } else { 0 })).await;
        anyhow::Ok(())
    }))
    .await?;
    rig.publish(&jobs([0; 50])).await?;
    assert_eq!(service.stop().await?.gates[0].summary.finished, 50);
    assert_eq!(rig.route.proxy()?.accepted(), 1);
    Ok(())
}

#[tokio::test]
async fn a_predecessor_that_died_before_pubcomp_does_not_wedge_the_session() -> Result<()> {
    let rig = Topic::with(Kind::Persistent, Some(Duration::ZERO), 5, QoS::ExactlyOnce).await?;
    rig.publish(&jobs([0])).await?;
    let mut options = options_v3(&rig.route.direct, &rig.name)?;
    options.set_clean_session(false);
    let (_client, mut events) = rumqttc::AsyncClient::new(options, 10);
    while !matches!(events.poll().await?, Event::Outgoing(Outgoing::PubRec(_))) {}
    // Takes the PUBREL past the client's state, so that it is never answered.
    let release = events.network.as_mut().unwrap().read().await?;
    assert!(matches!(release, Packet::PubRel(_)), "{release:?}");
    drop(events);

    let seen = Seen::default();
    let successor = noting(subscription(&rig), &seen).await?;
    rig.publish(&jobs([0; 2])[1..]).await?;
    assert_eq!(seen.awaits(1).await?, [1]);
    successor.stop().await?;
    assert_eq!((rig.route.proxy()?.accepted(), rig.leftovers().await?.waiting), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_lost_connection_is_resubscribed_and_old_acks_touch_nothing() -> Result<()> {
    let rig = Topic::new(Kind::Shared, Some(Duration::ZERO)).await?;
    let source = subscription(&rig);
    let publisher = source.publisher();
    let (gate, mut stream) = Consumer::new(source).stream();
    let service = Service::start(gate).await?;
    rig.publish(&jobs([0])).await?;
    let old = stream.next().await.unwrap();
    rig.route.proxy()?.cut();

    // Publishing waits for the new connection, and follows its SUBSCRIBE.
    until("a redial", || rig.route.proxy().unwrap().accepted() == 2).await?;
    publisher.publish(&rig.name, "1").await?;
    let new = stream.next().await.unwrap();
    assert_eq!((id(&new), new.packet_id()), (1, old.packet_id()));
    old.ack();
    service.holds(1).await?;
    new.ack();
    service.tracker.shut_down();
    assert!(stream.next().await.is_none());
    assert_eq!(service.stop().await?.gates[0].summary.finished, 2);
    Ok(())
}

#[tokio::test]
async fn a_megabyte_and_an_empty_message_arrive() -> Result<()> {
    let rig = Topic::new(Kind::Shared, None).await?;
    let v3 = Subscription::connect_with(options_v3(&rig.route.url, "")?, [rig.filter()]);
    for source in [v3, subscription(&rig)] {
        let seen = Seen::default();
        let consumer = Consumer::new(source).state(seen.clone());
        let gate = consumer.handle(async |job, cx| {
            cx.state().note(job.body().len() as u64);
            anyhow::Ok(())
        });
        let service = Service::start(gate).await?;
        rig.publish(&["x".repeat(1 << 20), String::new()]).await?;
        service.stop().await?;
        assert_eq!(seen.sorted(), [0, 1 << 20]);
    }
    Ok(())
}

#[tokio::test]
async fn a_draining_process_does_not_take_its_session_back() -> Result<()> {
    let (rig, ledger) = (Topic::new(Kind::Persistent, Some(Duration::ZERO)).await?, Ledger::new()?);
    let mut old = Process::start(&mut worker(&ledger, &rig, 16)).await?;
    rig.publish(&jobs([1_500; 10])).await?;
    ledger.awaits(10, |_| true).await?;
    old.signal(Signal::SIGTERM)?;
    old.logs("shutting down").await?;
    let new = Process::start(&mut worker(&ledger, &rig, 16)).await?;
    assert_eq!(old.exit().await?.code, Some(1));
    ledger.awaits(10, |entry| entry.pid == new.pid && entry.done).await?;
    assert_exit(&new.terminate().await?, 0, "finished 10");
    assert_eq!(rig.route.proxy()?.accepted(), 2);
    Ok(())
}

#[tokio::test]
async fn acks_follow_the_order_of_arrival() -> Result<()> {
    let (rig, ledger) = (Topic::new(Kind::Persistent, None).await?, Ledger::new()?);
    let process = Process::start(on_a_short_budget(&mut worker(&ledger, &rig, 16))).await?;
    rig.publish(&jobs([0, 0, 30_000, 0, 0])).await?;
    ledger.awaits(4, |entry| entry.done).await?;
    assert_exit(&process.terminate().await?, 1, "1 unfinished: packet 3");
    assert_eq!(rig.leftovers().await?.waiting, 3);
    Ok(())
}

#[tokio::test]
async fn a_failing_message_does_not_keep_back_what_is_owed_behind_it() -> Result<()> {
    let (rig, ledger) =
        (Topic::with(Kind::Shared, None, 3, QoS::AtLeastOnce).await?, Ledger::new()?);
    let process = Process::start(&mut worker(&ledger, &rig, 4)).await?;
    rig.publish(&jobs(["0 fail"].into_iter().chain(["0"; 99]))).await?;
    let exit = process.terminate().await?;
    assert_exit(&exit, 1, "lost 1 that cannot be delivered again; mqtt finished 99");
    Ok(())
}

#[tokio::test]
async fn replies_and_last_words_are_published_before_the_disconnect() -> Result<()> {
    let rig = Topic::new(Kind::Shared, Some(ROUND_TRIP)).await?;
    let (mut listener, answers) =
        (Client::new(&rig.route.direct, "")?, format!("{}/answers", rig.name));
    listener.subscribe(&answers, QoS::ExactlyOnce).await?;

    let (duck, source) = (Lameduck::embedded().build()?, subscription(&rig));
    let (publisher, last_words, topic) = (source.publisher(), source.publisher(), answers.clone());
    duck.on_flush("last words", async move {
        // Begun, and never awaited.
        let options = PublishOptions { qos: QoS::ExactlyOnce, ..Default::default() };
        assert!(
            futures_util::poll!(Box::pin(last_words.publish_with(&topic, "bye", options)))
                .is_pending()
        );
    });
    let gate = Consumer::new(source).concurrency(64).handle(async |request, cx| {
        cx.stopping().cancelled().await;
        request.reply(request.body()).await
    });
    let service = Service::start_with(duck, gate).await?;
    let properties =
        Some(PublishProperties { response_topic: Some(answers), ..Default::default() });
    let asking = PublishOptions { properties, ..Default::default() };
    let ask = |id: u8| publisher.publish_with(&rig.name, [id], asking.clone());
    futures_util::future::try_join_all((0..50).map(ask)).await?;
    assert!(matches!(publisher.publish("a/#", "").await, Err(PublishError::Topic)));

    service.stop().await?;
    assert_eq!(listener.collect().await?.len(), 51);
    assert!(matches!(publisher.publish("late", "").await, Err(PublishError::Disconnected)));
    Ok(())
}

#[tokio::test]
async fn a_burst_of_qos_2_publishes_stays_within_the_brokers_unstated_limit() -> Result<()> {
    let (rig, seen) = (Topic::new(Kind::Shared, Some(ROUND_TRIP)).await?, Seen::default());
    let source = Subscription::connect_with(options_v3(&rig.route.url, "")?, [rig.filter()]);
    let (publisher, options) =
        (source.publisher(), PublishOptions { qos: QoS::ExactlyOnce, ..Default::default() });
    let service = noting(source, &seen).await?;
    let publish = |job| publisher.publish_with(&rig.name, job, options.clone());
    futures_util::future::try_join_all(jobs([0; 150]).into_iter().map(publish)).await?;
    service.stop().await?;
    assert_eq!(seen.sorted(), Vec::from_iter(0..150));
    Ok(())
}
