//! The task that talks to the source: dial, receive, settle, renew, release, close.

use std::{error::Error, sync::Arc};

use lameduck::{BoxError, catch_panic};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Feed, Message, Session, Settlement, Source, SourceError,
    backoff::Backoff,
    book::{Book, Phase},
    engine::Engine,
    tls,
};

pub(crate) async fn drive<S: Source>(
    source: S,
    engine: Arc<Engine<S::Message>>,
) -> Result<(), BoxError> {
    tls::choose_provider();
    let mut driver = Driver { engine: &engine, settling: Vec::new() };
    let lifetime = async {
        let session = catch_panic(driver.consume(source)).await.unwrap_or_else(|error| {
            driver.forget_session();
            engine.started().cx.fail(error);
            None
        });
        engine.update(Book::end_intake);
        engine.leave_tracker();

        engine.closing.cancelled().await;
        let Some(session) = session else { return Ok(()) };
        session.close().await.map_err(SourceError::into_inner)
    };
    tokio::select! {
        biased;
        closed = lifetime => closed,
        never = keep_time(&engine) => never,
        never = heed_expiry(&engine) => never,
    }
}

struct Driver<'a, M> {
    engine: &'a Arc<Engine<M>>,
    /// What the source is being told. Kept here so that it is accounted for if the session ends.
    settling: Vec<Settlement<M>>,
}

impl<M: Message> Driver<'_, M> {
    /// Runs one session after another until the gate is paused. Returns the last, released.
    async fn consume<S>(&mut self, mut source: S) -> Result<Option<S::Session>, BoxError>
    where
        S: Source<Message = M>,
    {
        let engine = self.engine;
        let (gate, meters) = (engine.started().cx.name(), &engine.started().meters);
        let (mut failures, mut delay) = (0, None);
        loop {
            let dial = async {
                if let Some(delay) = delay {
                    sleep(delay).await;
                }
                source.open(Feed(Arc::clone(engine))).await
            };
            let opened = tokio::select! {
                biased;
                () = engine.paused.cancelled() => return Ok(None),
                opened = dial => opened,
            };
            let began = Instant::now();
            let error = match opened {
                Ok(mut session) => match self.serve(&mut session).await {
                    Ok(()) => return Ok(Some(session)),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            self.forget_session();
            let error = match error {
                SourceError::Lost(error) if !engine.paused.is_cancelled() => error,
                error => return Err(error.into_inner()),
            };
            // At the start, the settings are wrong. Later the broker is, and may be mended.
            if !engine.subscribed.is_cancelled() && tls::is_tls_mismatch(&*error) {
                return Err(format!("the TLS handshake failed: {error}").into());
            }
            // A session that is lost at once must not reset the backoff.
            failures = if began.elapsed() > Backoff::REDIAL.longest { 1 } else { failures + 1 };
            let retry_in = *delay.insert(Backoff::REDIAL.after(failures));
            meters.redialled();
            tracing::warn!(gate, error = &*error as &dyn Error, ?retry_in, "no connection");
        }
    }

    async fn serve<S: Session<Message = M>>(&mut self, session: &mut S) -> Result<(), SourceError> {
        let engine = self.engine;
        session.subscribe().await?;
        engine.subscribed.cancel();

        let session = &*session;
        let exchange = async { tokio::try_join!(receive(engine, session), self.settle(session)) };
        tokio::select! {
            biased;
            result = exchange => result.map(drop)?,
            result = renew(engine, session) => result?,
        }
        session.release().await
    }

    async fn settle<S: Session<Message = M>>(&mut self, session: &S) -> Result<(), SourceError> {
        let (engine, batch) = (self.engine, &mut self.settling);
        loop {
            let all_settled = engine.update(|book| {
                book.take_settlements(batch);
                book.is_settled()
            });
            if all_settled {
                return Ok(());
            } else if batch.is_empty() {
                engine.settler.notified().await;
            } else {
                session.settle(batch).await?;
                engine.update(|book| batch.iter().for_each(|settled| book.account(settled, true)));
                engine.started().meters.settled(batch);
                batch.clear();
            }
        }
    }

    fn forget_session(&mut self) {
        self.engine.update(|book| {
            self.settling.drain(..).for_each(|unsent| book.account(&unsent, false));
            book.lose_all_lanes();
        });
    }
}

async fn receive<S: Session>(engine: &Engine<S::Message>, session: &S) -> Result<(), SourceError> {
    tokio::select! {
        biased;
        received = session.receive() => received?,
        () = engine.closing.cancelled() => {}
    }
    if !engine.paused.is_cancelled() {
        return Err(SourceError::fatal("the source ended without being asked to"));
    }
    engine.update(Book::end_intake);
    Ok(())
}

/// Returns only with an error.
async fn renew<S: Session>(engine: &Engine<S::Message>, session: &S) -> Result<(), SourceError> {
    let Some(interval) = session.renewal_interval() else { return std::future::pending().await };
    loop {
        sleep(interval).await;
        let held = engine.read(Book::leased);
        if !held.is_empty() {
            session.renew(&held).await?;
        }
    }
}

/// Ends backoffs and batch waits.
async fn keep_time<M: Message, Never>(engine: &Engine<M>) -> Never {
    loop {
        let next = engine.update(|book| {
            book.tick(Instant::now());
            book.next_tick()
        });
        tokio::select! {
            () = engine.timer.notified() => {}
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}

async fn heed_expiry<M: Message, Never>(engine: &Engine<M>) -> Never {
    engine.paused.cancelled().await;
    engine.started().cx.expiring().cancelled().await;
    engine.stop(Phase::Expiring);
    std::future::pending().await
}
