use async_nats::ConnectOptions;
use drill::rigs::nats::Subject as Rigged;
use lameduck_nats::Subject;

use super::*;

#[tokio::test]
async fn it_conforms() -> Result<()> {
    let source = |rig: &Rigged| Subject::connect(&rig.route.url, &rig.name).queue_group(GROUP);
    let adapter = Adapter { source, id: |job| id_in(job.body()), redelivers: false };
    adapter.conforms(async || Rigged::new(Some(ROUND_TRIP)).await).await
}

#[tokio::test]
async fn restarts_lose_nothing_and_every_request_is_answered() -> Result<()> {
    let rig = Rigged::new(Some(ROUND_TRIP)).await?;
    let drill = Drill { load: Load::Steady, concurrency: 100, ..drill(5) };
    drill.run(&rig, |_| ()).await?.ensure_perfect()?;
    assert_eq!(rig.unanswered().await?, 0);
    Ok(())
}

#[tokio::test]
async fn what_the_deadline_cuts_is_reported_lost() -> Result<()> {
    promises::what_the_deadline_cuts_is_reported_lost(&Rigged::new(None).await?).await
}

#[tokio::test]
async fn an_outage_does_not_hold_the_exit() -> Result<()> {
    let proxied = async || Rigged::new(PROXIED).await;
    promises::an_outage_does_not_hold_the_exit(proxied, |rig| rig.route.proxy(), "disconnected")
        .await
}

/// Pins `unsubscribe_after(u64::MAX)`, and each kind of round trip.
#[tokio::test]
async fn what_is_on_the_wire_is_answered_and_nothing_comes_after() -> Result<()> {
    for kind in ["echo", "no_echo", "no permission to echo", "the user's client"] {
        let rig = Rigged::new(Some(10 * ROUND_TRIP)).await?;
        let (url, name) = (&rig.route.url, &rig.name);
        let subject = match kind {
            "echo" => Subject::connect(format!(" {url}, {url} "), name),
            "no_echo" => Subject::connect_with(ConnectOptions::new().no_echo(), url, name),
            "no permission to echo" => Subject::connect(as_user(url, "responder"), name),
            _ => Subject::on_client(async_nats::connect(url).await?, name),
        };
        let gate = Consumer::new(subject).handle(async |job, cx| {
            cx.stopping().cancelled().await;
            tokio::time::sleep(20 * ROUND_TRIP).await;
            job.reply(job.body()).await
        });
        let service = Service::start(gate).await?;
        rig.publish(&jobs([0; 10])).await?;
        assert_eq!(service.stop().await?.gates[0].summary.finished, 10, "{kind}");
        assert_eq!(rig.unanswered().await?, 0, "{kind}");
    }

    // The client keeps such a subscription, so only the server can show that it is gone.
    let rig = Rigged::new(None).await?;
    let mut subscriber = rig.client.subscribe(rig.name.clone()).await?;
    subscriber.unsubscribe_after(u64::MAX).await?;
    let refused = rig.client.request(rig.name.clone(), "".into()).await.unwrap_err();
    assert_eq!(refused.kind(), async_nats::RequestErrorKind::NoResponders);
    Ok(())
}

#[tokio::test]
async fn a_client_that_may_not_echo_is_refused_at_the_start() -> Result<()> {
    let rig = Rigged::new(None).await?;
    let options = ConnectOptions::with_user_and_password("responder".into(), "s3cret".into());
    let subject = Subject::on_client(options.connect(&rig.route.url).await?, &rig.name);
    let refused = Service::start(Consumer::new(subject).handle(async |_, _| anyhow::Ok(()))).await;
    assert!(refused.is_err_and(|error| error.to_string().contains("own inbox got no answer")));
    Ok(())
}

#[tokio::test]
async fn replies_that_could_not_be_sent_make_the_stop_unclean() -> Result<()> {
    let rig = Rigged::new(PROXIED).await?;
    let gate =
        Consumer::new(Subject::connect(&rig.route.url, &rig.name)).handle(async |job, cx| {
            cx.stopping().cancelled().await;
            job.reply("late").await
        });
    let service = Service::start(gate).await?;
    rig.publish(&jobs([0])).await?;
    service.holds(1).await?;
    rig.route.proxy()?.set_down(true);
    let stopped = service.stop().await;
    assert!(stopped.is_err_and(|report| report.to_string().contains("replies may not have been")));
    Ok(())
}

#[tokio::test]
async fn bad_settings_are_named_and_the_password_is_not() -> Result<()> {
    let rig = Rigged::new(None).await?;
    let (url, name) = (rig.route.url.as_str(), rig.name.as_str());
    let cases = [
        ["nats://user:s3cret@127.0.0.1:port", name, GROUP, "URL is invalid: invalid port"],
        ["", name, GROUP, "URL is invalid"],
        ["amqp://user:s3cret@127.0.0.1", name, GROUP, "invalid scheme"],
        [&as_user(url, "nobody"), name, GROUP, "authorization violation"],
        [&as_user(url, "responder"), "closed", GROUP, "Violation for Subscription to \"closed\""],
        [url, "two words", GROUP, "invalid subject"],
        [url, "a.>.b", GROUP, "invalid subject"],
        [url, name, "two words", "invalid queue name"],
    ];
    promises::bad_settings_are_named("nats", &cases).await
}
