//! A task that runs one handler after another. There is no task for each message.

use std::{error::Error, future::poll_fn, pin::pin, sync::Arc};

use lameduck::{BoxError, ShuttingDown, catch_panic};
use tokio::time::timeout;
use tracing::{Instrument, Span};

use crate::{
    Context, Message, Verdict,
    book::{End, Job},
    engine::Engine,
    handler::Handler,
    pace::Streak,
};

/// Turns a job's messages into the handler's argument.
pub(crate) type Take<M, Input> = fn(&mut Vec<M>) -> Input;

pub(crate) async fn work<M: Message, Input, S>(
    engine: Arc<Engine<M>>,
    handler: impl Handler<Input, S>,
    take: Take<M, Input>,
    cx: Context<S>,
) {
    let meters = &engine.started().meters;
    let (mut job, mut ended, mut streak) = (Job::new(), None, Streak::begin());
    loop {
        if !engine.next_job(&mut job, ended.take()) {
            if !engine.await_job(&mut job).await {
                return;
            }
            streak = Streak::begin();
        }
        let (handler, mut span) = (handler.clone(), Span::none());
        let attempt = catch_panic(async {
            span = span_for(&engine, &job);
            let (input, cx) = (take(&mut job.messages), cx.for_attempt(job.attempt));
            let running = span.in_scope(|| handler.call(input, cx)).instrument(span.clone());
            match engine.options.limits.timeout {
                None => running.await,
                Some(limit) => timeout(limit, running)
                    .await
                    .unwrap_or_else(|_| Err(format!("timed out after {limit:?}").into())),
            }
        });
        let result = announcing_if_slow(&engine, attempt).await;
        let took = streak.lap();
        meters.handled(took);
        // Only a failure is logged, and its line belongs to the message's trace.
        let end = {
            let _entered = result.is_err().then(move || span.entered());
            judge(&engine, &job, result)
        };
        job.messages.clear();

        if streak.is_short() {
            ended = Some((end, took));
        } else {
            engine.end_job(&mut job, end, took);
            tokio::task::yield_now().await;
            streak = Streak::begin();
        }
    }
}

/// Others are woken only when this worker is about to leave its thread. Woken any sooner, they
/// would be queued behind a handler that may block it.
async fn announcing_if_slow<M: Message, F: Future>(engine: &Engine<M>, attempt: F) -> F::Output {
    let (mut attempt, mut announced) = (pin!(attempt), false);
    poll_fn(|cx| {
        let poll = attempt.as_mut().poll(cx);
        if poll.is_pending() && !std::mem::replace(&mut announced, true) {
            engine.update(|_| ());
        }
        poll
    })
    .await
}

pub(crate) fn span_for<M: Message>(engine: &Engine<M>, job: &Job<M>) -> Span {
    let (gate, attempt) = (engine.started().cx.name(), job.attempt);
    match (&job.messages[..], &engine.options.span) {
        ([message], Some(span)) => span(message),
        ([message], None) => tracing::info_span!("message", gate, id = %message.name(), attempt),
        (messages, span) => {
            let batch = tracing::info_span!("batch", gate, size = messages.len());
            if let Some(span) = span.as_ref().filter(|_| !batch.is_disabled()) {
                for message in messages {
                    batch.follows_from(span(message));
                }
            }
            batch
        }
    }
}

pub(crate) fn judge<M: Message>(
    engine: &Engine<M>,
    job: &Job<M>,
    result: Result<Verdict, BoxError>,
) -> End {
    let error = match result {
        Ok(verdict) => return End::Judged(verdict),
        Err(error) if ShuttingDown::is_in(&*error) => return End::Interrupted,
        Err(error) => error,
    };
    let started = engine.started();
    started.meters.failed();
    let reason = error.to_string();
    engine.read(|book| book.note_failure(job, &reason));
    let (gate, id) = (started.cx.name(), engine.read(|book| book.name_of(job)));
    tracing::warn!(
        gate,
        id,
        attempt = job.attempt,
        error = &*error as &dyn Error,
        "handler failed"
    );
    End::Failed
}
