use std::{fmt, sync::Arc};

use lameduck_consumer::{Feed, Settling, Source, SourceError};
use rumqttc::QoS;
use tokio::sync::watch;

use crate::{
    Message, Options, Publisher,
    connection::Connection,
    link::Link,
    publisher::is_well_formed,
    wire::{self, Event},
};

/// Acknowledgements go in order, so one slow message holds the places of all behind it.
const IN_FLIGHT_PER_WINDOW: usize = 4;

/// Topic filters, and how to reach their broker. Give it to
/// [`Consumer::new`](crate::Consumer::new).
///
/// Wrong credentials, a refused filter or a setting that would lose messages fail the gate when it
/// starts. A lost connection is redialled and resubscribed, but never during the shutdown.
#[must_use]
pub struct Subscription {
    options: Result<Options, String>,
    filters: Vec<String>,
    qos: QoS,
    link: watch::Sender<Option<Arc<Link>>>,
}

impl Subscription {
    /// Subscribes in a clean MQTT 5 session, at `mqtt://[user:password@]host[:port]`.
    pub fn connect(url: impl AsRef<str>, filters: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new(Options::from_url(url.as_ref()), filters)
    }

    /// Like [`connect`](Self::connect), with rumqttc's options for MQTT 3.1.1 or 5: the place for
    /// TLS and a will. The packet limit is raised to the protocol's, and acks are made manual.
    ///
    /// ```
    /// use lameduck_mqtt::{Subscription, rumqttc::MqttOptions};
    ///
    /// let mut options = MqttOptions::new("store-1", "localhost", 1883);
    /// options.set_clean_session(false);
    /// let readings = Subscription::connect_with(options, ["meters/+"]);
    /// ```
    pub fn connect_with(
        options: impl Into<Options>,
        filters: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::new(Ok(options.into()), filters)
    }

    fn new(
        options: Result<Options, String>,
        filters: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let filters = filters.into_iter().map(Into::into).collect();
        Self { options, filters, qos: QoS::AtLeastOnce, link: watch::Sender::new(None) }
    }

    /// Uses the session of this client id, in which the broker keeps messages while no process is
    /// connected. Only one process at a time can have it.
    pub fn persistent(self, client_id: impl AsRef<str>) -> Self {
        let options =
            self.options.and_then(|options| options.persistent(client_id.as_ref().trim()));
        Self { options, ..self }
    }

    /// The highest QoS to receive with. The default is 1.
    pub fn qos(self, qos: QoS) -> Self {
        Self { qos, ..self }
    }

    /// Publishes through this subscription's connection.
    pub fn publisher(&self) -> Publisher {
        Publisher(Arc::new(self.link.subscribe()))
    }

    /// Whether the broker keeps unacknowledged and new messages for this client's successor.
    fn is_kept(&self, options: &Options) -> Result<bool, String> {
        let is_valid = |filter: &&String| is_well_formed(filter) && rumqttc::valid_filter(filter);
        let is_shared =
            |filter: &&String| filter.starts_with("$share/") || filter.starts_with("$queue/");
        if let Some(filter) = self.filters.iter().find(|filter| !is_valid(filter)) {
            return Err(format!("{filter:?} is not a topic filter"));
        } else if let Some(filter) = self.filters.iter().find(|filter| filter.trim() != *filter) {
            return Err(format!(
                "the filter {filter:?} begins or ends with a space, which MQTT takes as part of it: remove it, or use a wildcard"
            ));
        }
        let persistent = options.is_persistent() && self.qos != QoS::AtMostOnce;
        match (self.filters.iter().filter(is_shared).count(), self.filters.len()) {
            (_, 0) => Err("no topic filter was given".into()),
            (0, _) => Ok(persistent),
            (shared, all) if shared == all || !persistent => Ok(false),
            _ => Err("in a persistent session, shared and other filters need opposite drains: \
                      give each kind a consumer of its own"
                .into()),
        }
    }
}

impl Source for Subscription {
    type Message = Message;
    type Session = Connection;

    async fn open(&mut self, feed: Feed<Message>) -> Result<Connection, SourceError> {
        let window = feed.prefetch().unwrap_or(feed.window().saturating_mul(IN_FLIGHT_PER_WINDOW));
        let options = self.options.clone();
        let options =
            options.and_then(|options| options.prepared(window.try_into().unwrap_or(u16::MAX)));
        let options = options.map_err(SourceError::fatal)?;
        let kept = self.is_kept(&options).map_err(SourceError::fatal)?;

        let resumes_exchanges = options.is_persistent() && self.qos == QoS::ExactlyOnce;
        let (client, mut events) = wire::open(options);
        if resumes_exchanges {
            events.expect_any_release();
        }
        let Event::Connected(limits) = events.next().await? else {
            return Err("the broker did not answer with CONNACK".into());
        };
        if kept && limits.forgets {
            return Err(SourceError::fatal(
                "the broker keeps no session: it set session_expiry_interval to 0",
            ));
        }
        let link = Arc::new(Link::new(client, limits, kept));
        self.link.send_replace(Some(Arc::clone(&link)));
        let settling = if kept { Settling::ByPrefix } else { Settling::OneByOne };
        Ok(Connection {
            link,
            lane: Arc::new(feed.lane(window, settling)),
            filters: self.filters.clone(),
            qos: self.qos,
            publisher: self.publisher(),
            unstarted: Some(events).into(),
            event_loop: None,
        })
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("filters", &self.filters).finish_non_exhaustive()
    }
}
