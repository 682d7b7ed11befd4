//! A topic at `MQTT_URL`, read through a shared subscription or a persistent session.

use std::time::Duration;

use lameduck_mqtt::rumqttc::{AsyncClient, Event, EventLoop, Packet, Publish, QoS};
use tokio::sync::Mutex;
use worker::mqtt::options_v3;

use super::{Leftovers, Rig, Route, unique_name};
use crate::patiently;

/// How workers subscribe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Three workers share the messages.
    Shared,
    /// One worker at a time has the session.
    Persistent,
}

/// A new topic.
#[derive(Debug)]
pub struct Topic {
    /// Its name, and the persistent session's client id.
    pub name: String,
    /// How workers reach the broker.
    pub route: Route,
    /// The workers' version of MQTT: 3 or 5.
    pub version: u8,
    /// For publishing and subscribing.
    pub qos: QoS,
    kind: Kind,
    publisher: Mutex<Client>,
}

/// The harness's own client, which does nothing unless it is asked.
pub struct Client(AsyncClient, EventLoop);

impl Client {
    /// Connects at its first use. With an `id`, in that persistent session.
    pub fn new(url: &str, id: &str) -> anyhow::Result<Self> {
        let mut options = options_v3(url, id)?;
        options.set_clean_session(id.is_empty()).set_max_packet_size(1 << 27, 1 << 27);
        // Mosquitto confirms QoS 2 messages beyond 20 in flight, and drops them.
        options.set_keep_alive(Duration::ZERO).set_inflight(20);
        let (client, mut events) = AsyncClient::new(options, 1 << 20);
        events.network_options.set_tcp_nodelay(true);
        Ok(Self(client, events))
    }

    /// Polls until `count` packets match, and returns the messages that came meanwhile.
    async fn awaits(
        &mut self,
        mut count: usize,
        matches: fn(&Packet) -> bool,
    ) -> anyhow::Result<Vec<Publish>> {
        let mut messages = Vec::new();
        while count > 0 {
            if let Event::Incoming(packet) = patiently("an MQTT packet", self.1.poll()).await?? {
                count -= usize::from(matches(&packet));
                messages.extend(if let Packet::Publish(message) = packet {
                    Some(message)
                } else {
                    None
                });
            }
        }
        Ok(messages)
    }

    /// Subscribes, and returns once the broker has agreed.
    pub async fn subscribe(&mut self, filter: &str, qos: QoS) -> anyhow::Result<()> {
        self.0.try_subscribe(filter, qos)?;
        self.awaits(1, |packet| matches!(packet, Packet::SubAck(_))).await.map(drop)
    }

    /// Publishes, and returns once the broker has the messages.
    pub async fn publish(
        &mut self,
        topic: &str,
        qos: QoS,
        retain: bool,
        bodies: &[String],
    ) -> anyhow::Result<()> {
        bodies.iter().try_for_each(|body| self.0.try_publish(topic, qos, retain, body.clone()))?;
        if qos == QoS::AtMostOnce {
            return self.round_trip().await.map(drop);
        }
        let confirms = |packet: &Packet| matches!(packet, Packet::PubAck(_) | Packet::PubComp(_));
        self.awaits(bodies.len(), confirms).await.map(drop)
    }

    async fn round_trip(&mut self) -> anyhow::Result<Vec<Publish>> {
        self.0.try_unsubscribe("unused")?;
        self.awaits(1, |packet| matches!(packet, Packet::UnsubAck(_))).await
    }

    /// Takes every message that the broker has for it.
    pub async fn collect(&mut self) -> anyhow::Result<Vec<Publish>> {
        let (mut messages, mut quiet_rounds) = (Vec::new(), 0);
        while quiet_rounds < 3 {
            let more = self.round_trip().await?;
            quiet_rounds = if more.is_empty() { quiet_rounds + 1 } else { 0 };
            messages.extend(more);
        }
        Ok(messages)
    }
}

impl Topic {
    /// With QoS 1 and MQTT 5. With a `round_trip`, workers go through a proxy.
    pub async fn new(kind: Kind, round_trip: Option<Duration>) -> anyhow::Result<Self> {
        Self::with(kind, round_trip, 5, QoS::AtLeastOnce).await
    }

    /// With this version of MQTT and this QoS.
    pub async fn with(
        kind: Kind,
        round_trip: Option<Duration>,
        version: u8,
        qos: QoS,
    ) -> anyhow::Result<Self> {
        let (name, route) = (unique_name(), Route::to("MQTT_URL", round_trip).await?);
        if kind == Kind::Persistent {
            Client::new(&route.direct, &name)?.subscribe(&name, qos).await?;
        }
        let publisher = Client::new(&route.direct, "")?.into();
        Ok(Self { name, route, version, qos, kind, publisher })
    }

    /// What workers subscribe to.
    pub fn filter(&self) -> String {
        match self.kind {
            Kind::Shared => format!("$share/drill/{}", self.name),
            Kind::Persistent => self.name.clone(),
        }
    }

    /// The client id of the persistent session.
    pub fn session(&self) -> Option<&str> {
        (self.kind == Kind::Persistent).then_some(&self.name)
    }
}

impl Rig for Topic {
    fn arguments(&self) -> Vec<String> {
        let mut arguments = super::arguments("mqtt", &self.route.url, &self.filter());
        arguments.extend(self.session().map(|id| format!("--group={id}")));
        arguments.push(format!("--set=version={}", self.version));
        arguments.push(format!("--set=qos={}", self.qos as u8));
        arguments
    }

    fn workers(&self) -> usize {
        if self.kind == Kind::Shared { 3 } else { 1 }
    }

    async fn publish(&self, jobs: &[String]) -> anyhow::Result<()> {
        self.publisher.lock().await.publish(&self.name, self.qos, false, jobs).await
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        *self.publisher.get_mut() = Client::new(&self.route.direct, "")?;
        self.publisher.get_mut().round_trip().await.map(drop)
    }

    async fn leftovers(&self) -> anyhow::Result<Leftovers> {
        let Some(id) = self.session() else { return Ok(Leftovers::default()) };
        let waiting = Client::new(&self.route.direct, id)?.collect().await?.len() as u64;
        Ok(Leftovers { waiting, dead_lettered: 0 })
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
