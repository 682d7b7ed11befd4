use std::{
    fmt,
    hash::{BuildHasher, Hash},
    sync::Arc,
    time::Duration,
};

use lameduck::BoxError;
use tokio::sync::oneshot;
use tracing::Span;

use crate::{
    ConsumerGate, Context, Deliveries, Source, Verdict,
    backoff::Backoff,
    engine::Engine,
    gate::Staff,
    handler::Handler,
    options::{Options, Order},
    worker::{Take, work},
};

/// How to consume from a [`Source`]. End with [`handle`](Self::handle),
/// [`handle_batches`](Self::handle_batches) or [`stream`](Self::stream).
///
/// A setting that is out of range fails the gate at start-up, by name.
///
/// ```
/// # use lameduck_consumer::*;
/// # use std::{sync::atomic::*, time::Duration};
/// # fn add(duck: &lameduck::Lameduck, source: impl Source) {
/// let consumer = Consumer::new(source)
///     .concurrency(32)
///     .timeout(Duration::from_secs(10))
///     .state(AtomicU64::new(0))
///     .handle(async |_message, cx| {
///         cx.state().fetch_add(1, Ordering::Relaxed);
///         anyhow::Ok(())
///     });
/// duck.add("orders", consumer);
/// # }
/// ```
#[must_use]
pub struct Consumer<Src: Source, S = ()> {
    source: Src,
    state: S,
    options: Options<Src::Message>,
}

impl<Src: Source> Consumer<Src> {
    /// The defaults: 16 handlers at a time, and failures retried without limit.
    pub fn new(source: Src) -> Self {
        Self { source, state: (), options: Options::new() }
    }

    /// Shares `state` with every handler, through [`Context::state`].
    pub fn state<S>(self, state: S) -> Consumer<Src, S> {
        Consumer { source: self.source, state, options: self.options }
    }
}

impl<Src: Source, S: Send + Sync + 'static> Consumer<Src, S> {
    /// How many handlers run at a time, from 1 to 65,535. The default is 16.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.options.limits.concurrency = Some(handlers);
        self
    }

    /// How many messages are in hand at a time, running or waiting. The default is half as many
    /// again as can run, unless the adapter says otherwise.
    pub fn prefetch(mut self, messages: usize) -> Self {
        self.options.limits.prefetch = Some(messages);
        self
    }

    /// Runs messages with equal keys one at a time, in their order of arrival. A failing message
    /// holds up its own key. If `key` panics, the message shares a key with all others that do.
    pub fn order_by_key<K: Hash>(
        mut self,
        key: impl Fn(&Src::Message) -> K + Send + Sync + 'static,
    ) -> Self {
        let hasher = self.options.hasher.clone();
        self.options.order = Order::ByKey(Box::new(move |message| hasher.hash_one(key(message))));
        self
    }

    /// Runs all messages of a queue or partition one at a time, in their order of arrival. A
    /// failing message holds up the rest.
    pub fn in_order(mut self) -> Self {
        self.options.order = Order::BySequence;
        self
    }

    /// Keeps no order, even where the adapter would by default.
    pub fn unordered(mut self) -> Self {
        self.options.order = Order::Unordered;
        self
    }

    /// Cancels a handler that runs longer than this, and counts it as failed. By default there is
    /// no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.limits.timeout = Some(limit);
        self
    }

    /// The wait before a failed message is tried again. It doubles from `first` to `longest`, and
    /// each is shortened by up to half at random. The defaults are 100 ms and 10 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.options.limits.backoff = Backoff { first, longest };
        self
    }

    /// [Dead-letters](Verdict::DeadLetter) a message that has failed this many times in this
    /// process. By default there is no limit, so that an outage of a database drops nothing.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.limits.max_attempts = Some(attempts);
        self
    }

    /// Builds each message's span, for instance to link it to a `traceparent` header. A batch's
    /// span follows from those of its messages.
    pub fn span(mut self, span: impl Fn(&Src::Message) -> Span + Send + Sync + 'static) -> Self {
        self.options.span = Some(Box::new(span));
        self
    }

    /// Calls `handler`, an async function or either form of closure, for each message.
    ///
    /// | It returns | The message is |
    /// |---|---|
    /// | `Ok(())` | acknowledged |
    /// | `Ok(`[`Verdict`]`)` | settled as the verdict says |
    /// | an error, a panic or a timeout | kept, and tried again after a backoff |
    /// | an error that holds [`ShuttingDown`](lameduck::ShuttingDown) | given back as if never started |
    ///
    /// A closure is cloned for each call, so keep what it captures cheap to clone, or use
    /// [`state`](Self::state).
    // The bounds are spelled out so that a closure's parameters need no annotations.
    pub fn handle<F, Running, T, E>(self, handler: F) -> ConsumerGate<Src>
    where
        F: FnOnce(Src::Message, Context<S>) -> Running + Clone + Send + 'static,
        Running: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Into<BoxError> + 'static,
    {
        self.with_workers(handler, |messages| messages.swap_remove(0))
    }

    /// Calls `handler` with up to `size` messages, as soon as there are that many or the oldest has
    /// waited for `wait`. The shutdown flushes a waiting batch at once.
    ///
    /// The result applies to every message in the batch. After a failure each is retried alone, so
    /// that one bad message cannot keep failing the others.
    pub fn handle_batches<F, Running, T, E>(
        mut self,
        size: usize,
        wait: Duration,
        handler: F,
    ) -> ConsumerGate<Src>
    where
        F: FnOnce(Vec<Src::Message>, Context<S>) -> Running + Clone + Send + 'static,
        Running: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Into<BoxError> + 'static,
    {
        (self.options.limits.batch_size, self.options.limits.linger) = (size, wait);
        self.with_workers(handler, std::mem::take)
    }

    /// Yields the messages to a loop of your own. Add the gate to the `Lameduck`, and poll the
    /// stream while it runs.
    ///
    /// Your loop decides how many run at a time, up to the [`prefetch`](Self::prefetch). Unless you
    /// set a [`concurrency`](Self::concurrency) above 1, it is taken to rely on their order.
    ///
    /// ```
    /// # use lameduck_consumer::*;
    /// # async fn save(message: &impl Message) -> anyhow::Result<()> { Ok(()) }
    /// # async fn run(duck: lameduck::Lameduck, source: impl Source) -> lameduck::Report {
    /// let (gate, mut orders) = Consumer::new(source).stream();
    /// duck.add("orders", gate);
    /// tokio::spawn(async move {
    ///     while let Some(order) = orders.next().await {
    ///         let result = save(&*order).await;
    ///         order.settle(result);
    ///     }
    /// });
    /// duck.run().await
    /// # }
    /// ```
    pub fn stream(mut self) -> (ConsumerGate<Src>, Deliveries<Src::Message, S>) {
        self.options.streamed = true;
        let (engine, state) = (Arc::new(Engine::new(self.options)), Arc::new(self.state));
        let (start, started) = oneshot::channel();
        let deliveries = Deliveries::new(Arc::clone(&engine), started);
        let staff: Staff<Src::Message> = Box::new(|engine, gate, pass| {
            if engine.options.limits.timeout.is_some() {
                return Err("`timeout` cannot cancel a loop of your own: use a handler".into());
            }
            let sent = start.send(Context::new(state, pass.hold(), gate));
            sent.map_err(|_| "its stream was dropped before it started".into())
        });
        (ConsumerGate::new(self.source, engine, staff), deliveries)
    }

    fn with_workers<Input: Send + 'static>(
        self,
        handler: impl Handler<Input, S>,
        take: Take<Src::Message, Input>,
    ) -> ConsumerGate<Src> {
        let state = Arc::new(self.state);
        let staff: Staff<Src::Message> = Box::new(move |engine, gate, pass| {
            for _ in 0..engine.options.limits.concurrency() {
                let cx = Context::new(Arc::clone(&state), pass.hold(), gate);
                pass.hold().into_task(work(Arc::clone(engine), handler.clone(), take, cx));
            }
            Ok(())
        });
        ConsumerGate::new(self.source, Arc::new(Engine::new(self.options)), staff)
    }
}

impl<Src: Source, S> fmt::Debug for Consumer<Src, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("limits", &self.options.limits).finish_non_exhaustive()
    }
}
