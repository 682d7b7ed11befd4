use std::{
    fmt,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream, Fuse, FusedStream},
};
use lameduck::BoxError;
use tokio::{sync::oneshot, time::Instant};
use tracing::Span;

use crate::{
    Context, Message, Verdict,
    book::{End, Job, Phase},
    engine::Engine,
    worker::{judge, span_for},
};

/// A consumer's messages, for a loop of your own. See [`Consumer::stream`](crate::Consumer::stream).
///
/// It ends at the shutdown. Dropping it any sooner fails the gate, which stops the process.
#[must_use = "dropping the stream fails its gate"]
pub struct Deliveries<M: Message, S = ()> {
    inner: Fuse<BoxStream<'static, Delivery<M, S>>>,
    engine: Arc<Engine<M>>,
}

impl<M: Message, S: Send + Sync + 'static> Deliveries<M, S> {
    pub(crate) fn new(engine: Arc<Engine<M>>, started: oneshot::Receiver<Context<S>>) -> Self {
        let shared = Arc::clone(&engine);
        let deliveries = stream::once(started).flat_map(move |cx| {
            stream::unfold((Arc::clone(&shared), cx.ok()), |(engine, cx)| async {
                let delivery = Delivery::next(&engine, cx.as_ref()?).await?;
                Some((delivery, (engine, cx)))
            })
        });
        Self { inner: deliveries.boxed().fuse(), engine }
    }
}

impl<M: Message, S> Deliveries<M, S> {
    /// The next message, or `None` at the shutdown. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Delivery<M, S>> {
        StreamExt::next(self).await
    }

    fn desert(&self) {
        if let Some(started) = self.engine.try_started()
            && !started.cx.tracker().is_shutting_down()
        {
            started.cx.fail("its stream was dropped before the shutdown");
        }
        self.engine.stop(Phase::Deserted);
    }
}

impl<M: Message, S> Stream for Deliveries<M, S> {
    type Item = Delivery<M, S>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.inner.poll_next_unpin(cx);
        if let Poll::Ready(None) = next {
            self.desert();
        }
        next
    }
}

impl<M: Message, S> FusedStream for Deliveries<M, S> {
    fn is_terminated(&self) -> bool {
        self.inner.is_terminated()
    }
}

impl<M: Message, S> Drop for Deliveries<M, S> {
    fn drop(&mut self) {
        self.desert();
    }
}

impl<M: Message, S> fmt::Debug for Deliveries<M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").finish_non_exhaustive()
    }
}

/// A message that counts as owed until it is settled. It dereferences to the message.
///
/// Dropping it unsettled is a failure: the stream yields it again after a backoff, or gives it back
/// if the shutdown has begun. It is never acknowledged.
#[must_use = "a delivery that is dropped comes again"]
pub struct Delivery<M: Message, S = ()> {
    job: Job<M>,
    result: Option<Result<Verdict, BoxError>>,
    cx: Context<S>,
    engine: Arc<Engine<M>>,
}

impl<M: Message, S> Delivery<M, S> {
    async fn next(engine: &Arc<Engine<M>>, cx: &Context<S>) -> Option<Self> {
        let mut job = Job::new();
        (engine.next_job(&mut job, None) || engine.await_job(&mut job).await).then(|| Self {
            cx: cx.for_attempt(job.attempt),
            job,
            result: None,
            engine: Arc::clone(engine),
        })
    }

    /// Acknowledges the message. The gate sends and confirms the acknowledgement.
    pub fn ack(self) {
        self.settle(Ok::<_, BoxError>(Verdict::Ack));
    }

    /// Settles the message as if a [handler](crate::Consumer::handle) had returned `result`.
    pub fn settle(mut self, result: Result<impl Into<Verdict>, impl Into<BoxError>>) {
        self.result = Some(result.map(Into::into).map_err(Into::into));
    }

    /// What a handler would get beside the message.
    pub fn context(&self) -> &Context<S> {
        &self.cx
    }

    /// A new span like the one that a handler would run in.
    pub fn span(&self) -> Span {
        span_for(&self.engine, &self.job)
    }
}

impl<M: Message, S> Deref for Delivery<M, S> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.job.messages[0]
    }
}

impl<M: Message, S> Drop for Delivery<M, S> {
    fn drop(&mut self) {
        let end = match self.result.take() {
            Some(result) => judge(&self.engine, &self.job, result),
            // A loop that leaves because of the shutdown has not failed.
            None if self.engine.started().cx.tracker().is_shutting_down() => End::Interrupted,
            None => judge(&self.engine, &self.job, Err("it was dropped unsettled".into())),
        };
        self.engine.update(|book| book.finish(&mut self.job, end, Instant::now));
    }
}

impl<M: Message, S> fmt::Debug for Delivery<M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Delivery({})", self.name())
    }
}
