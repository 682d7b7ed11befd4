//! The broker's consumer timeout, which closes the channel under a drain.

use super::*;

async fn fires_during_the_drain(kind: Kind, concurrency: usize) -> Result<()> {
    let timeout = ("x-consumer-timeout", AMQPValue::LongLongInt(1_500));
    let (rig, ledger) = (Rigged::with(kind, &[timeout]).await?, Ledger::new()?);
    let mut command = worker(&ledger, &rig, concurrency);
    command.env("SHUTDOWN_DRAIN_TIMEOUT_MS", "6000").env("SHUTDOWN_CLOSE_TIMEOUT_MS", "1000");
    let process = Process::start(&mut command).await?;
    rig.publish(&jobs([4_000])).await?;
    ledger.awaits(1, |_| true).await?;

    let exit = process.terminate().await?;
    assert_exit(&exit, 1, "was lost during the drain: ");
    let verdict = exit.log.split("was lost during the drain: ").last().unwrap();
    assert!(verdict.contains("acknowledgement on channel 1 timed out"), "{exit:#?}");
    assert!(exit.took() < Duration::from_secs(7), "{exit:#?}");
    assert_eq!((ledger.done()?, rig.leftovers().await?), (1, waiting(1)));
    Ok(())
}

/// A consumer that runs one message at a time stays subscribed, and the others cancel.
#[tokio::test]
async fn it_is_named_and_the_message_goes_back() -> Result<()> {
    let _broker = share_broker().await;
    let cases = [(Kind::Classic, 1), (Kind::Classic, 4), (Kind::Quorum, 1), (Kind::Quorum, 4)];
    let cases = cases.map(|(kind, concurrency)| fires_during_the_drain(kind, concurrency));
    futures_util::future::try_join_all(cases).await.map(drop)
}
