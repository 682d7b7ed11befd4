use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use lameduck::BoxError;
use lameduck_consumer::{Feed, Source, SourceError};
use rdkafka::{ClientConfig, ClientContext, consumer::Rebalance};

use crate::{
    Message, Output, callbacks::UserContext, client::Client, config, dead_letter::DeadLetters,
    member::Member, membership::Membership,
};

pub(crate) type Flush = Arc<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;
type RebalanceHook = Arc<dyn Fn(&Rebalance<'_>) + Send + Sync>;

/// Topics that exist already, and the consumer group that reads them. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// Wrong credentials, a missing topic or a setting that would lose messages, such as
/// `enable.auto.commit=true`, fail the gate when it starts.
#[must_use]
pub struct Topics {
    config: ClientConfig,
    context: UserContext,
    dead_letter_topic: Option<String>,
    dead_letters: Option<DeadLetters>,
    settings: Settings,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) topics: Vec<String>,
    pub(crate) commit_interval: Duration,
    pub(crate) revoke_timeout: Duration,
    pub(crate) most_ahead: usize,
    pub(crate) static_member_leaves: bool,
    pub(crate) flushes: Vec<Flush>,
    pub(crate) on_rebalance: Option<RebalanceHook>,
}

impl Topics {
    /// Reads `topics` as a member of `group`. `brokers` is a list of `host:port`, with commas.
    pub fn connect(
        brokers: impl AsRef<str>,
        group: impl AsRef<str>,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers.as_ref().trim());
        Self::connect_with(config.set("group.id", group.as_ref().trim()), topics)
    }

    /// Like [`connect`](Self::connect), with all of librdkafka's settings. A topic that begins with
    /// `^` is a pattern.
    ///
    /// ```
    /// use lameduck_kafka::{Topics, rdkafka::ClientConfig};
    ///
    /// let mut config = ClientConfig::new();
    /// config.set("bootstrap.servers", "localhost:9092").set("group.id", "billing");
    /// config.set("group.protocol", "consumer");
    /// let orders = Topics::connect_with(&config, ["orders", "^refunds-.*"]);
    /// ```
    pub fn connect_with(
        config: &ClientConfig,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let settings = Settings {
            topics: topics.into_iter().map(|topic| topic.as_ref().trim().to_owned()).collect(),
            commit_interval: Duration::from_millis(250),
            revoke_timeout: Duration::from_secs(20),
            most_ahead: 10_000,
            static_member_leaves: false,
            flushes: Vec::new(),
            on_rebalance: None,
        };
        let (config, context) = (config.clone(), UserContext::default());
        Self { config, context, dead_letter_topic: None, dead_letters: None, settings }
    }

    /// Your callbacks for logs, statistics, errors and OAuth tokens.
    pub fn context(self, context: impl ClientContext + 'static) -> Self {
        Self { context: UserContext::new(context), ..self }
    }

    /// Calls `hook` before an assigned partition's first message, and after a revoked one's commit.
    /// It must not block.
    pub fn on_rebalance(mut self, hook: impl Fn(&Rebalance<'_>) + Send + Sync + 'static) -> Self {
        self.settings.on_rebalance = Some(Arc::new(hook));
        self
    }

    /// Awaits `flush` before each commit, which then covers only messages whose handlers had
    /// returned before `flush` was called.
    ///
    /// An error vetoes the commit. The consumer rejoins and handles everything since the last
    /// commit again; during the shutdown, the gate fails and a peer does.
    ///
    /// ```
    /// # async fn write_buffered_rows() -> std::io::Result<()> { Ok(()) }
    /// let clicks = lameduck_kafka::Topics::connect("localhost:9092", "stats", ["clicks"])
    ///     .before_commit(write_buffered_rows);
    /// ```
    pub fn before_commit<F, E>(mut self, flush: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.settings.flushes.push(Arc::new(move || flush().map_err(Into::into).boxed()));
        self
    }

    /// Waits for `output`'s records before each commit. One that was not delivered
    /// [vetoes](Self::before_commit) it.
    pub fn output(mut self, output: &Output) -> Self {
        self.settings.flushes.push(output.flush_step());
        self
    }

    /// Copies [dead letters](crate::Verdict::DeadLetter) to `topic`, which exists already, before
    /// they are committed. The headers `lameduck-topic`, `lameduck-partition` and `lameduck-offset`
    /// say where each came from. Without such a topic they are logged and skipped.
    pub fn dead_letter(self, topic: impl AsRef<str>) -> Self {
        Self { dead_letter_topic: Some(topic.as_ref().trim().to_owned()), ..self }
    }

    /// The least time between commits while the consumer runs. The default is 250 ms. A revoke and
    /// the shutdown commit at once.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = interval;
        self
    }

    /// How long a revoke waits for a partition's handlers and their commit. The default is 20 s.
    /// Keep it below `max.poll.interval.ms`.
    pub fn revoke_timeout(mut self, timeout: Duration) -> Self {
        self.settings.revoke_timeout = timeout;
        self
    }

    /// How many of a partition's messages may finish behind one that is slow or failing, before the
    /// partition waits for it. They would run again after a crash. The default is 10,000.
    pub fn max_ahead(mut self, messages: usize) -> Self {
        self.settings.most_ahead = messages.max(1);
        self
    }

    /// Makes a member with a `group.instance.id` leave the group when it stops. By default its
    /// partitions wait, up to the session timeout, for a successor with the same id.
    pub fn leave_on_stop(mut self) -> Self {
        self.settings.static_member_leaves = true;
        self
    }

    /// The topics that must exist.
    fn required(&self, creates_topics: bool) -> Result<Vec<String>, SourceError> {
        let Settings { topics, .. } = &self.settings;
        let names = topics.iter().chain(&self.dead_letter_topic);
        if topics.is_empty() {
            return Err(SourceError::fatal("no topic was given"));
        } else if let Some(name) = names.clone().find(|n| n.is_empty() || n.contains('\0')) {
            return Err(SourceError::fatal(format!("{name:?} is not a topic's name")));
        } else if self.dead_letter_topic.as_ref().is_some_and(|dead| topics.contains(dead)) {
            return Err(SourceError::fatal("the dead-letter topic is one of the topics consumed"));
        }
        Ok(names.filter(|name| !creates_topics && !name.starts_with('^')).cloned().collect())
    }
}

impl Source for Topics {
    type Message = Message;
    type Session = Membership;

    async fn open(&mut self, feed: Feed<Message>) -> Result<Membership, SourceError> {
        let checked = config::check(&self.config)?;
        let required = self.required(checked.creates_topics)?;
        let client = Client::new(&checked, self.context.clone())?;
        client.verify(feed.gate_name(), required).await?;
        if let Some(topic) = self.dead_letter_topic.as_ref().filter(|_| self.dead_letters.is_none())
        {
            let dead_letters = DeadLetters::new(topic, &self.config, self.context.clone())?;
            self.settings.flushes.push(dead_letters.output.flush_step());
            self.dead_letters = Some(dead_letters);
        }
        let member = Member {
            assigned: Default::default(),
            newcomers: Default::default(),
            newcomers_arrived: Default::default(),
            client,
            feed,
            settings: self.settings.clone(),
            reset: checked.reset,
            commits: Default::default(),
        };
        Ok(Membership::new(member, self.dead_letters.clone()))
    }
}

impl fmt::Debug for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topics").field("topics", &self.settings.topics).finish_non_exhaustive()
    }
}
