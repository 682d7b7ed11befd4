//! rumqttc has one client for each version of MQTT. This module makes them look alike.

use std::time::Duration;

use bytes::Bytes;
use lameduck::BoxError;
use lameduck_consumer::SourceError;
use rumqttc::{
    Outgoing, QoS,
    v5::{self, mqttbytes::v5 as packets},
};

use crate::{
    PublishOptions,
    message::Received,
    options::{Options, Version},
};

/// What is queued is bounded elsewhere. A full queue would make an acknowledgement wait for the
/// very loop that sends it.
const NEVER_FULL: usize = usize::MAX >> 1;

/// A 3.1.1 broker cannot state its limit. Beyond Mosquitto's, it confirms QoS 2 messages and drops them.
const V3_IN_FLIGHT: u16 = 20;

pub(crate) enum Client {
    V3(rumqttc::AsyncClient),
    V5(v5::AsyncClient),
}

pub(crate) enum Events {
    V3(Box<rumqttc::EventLoop>),
    V5(Box<v5::EventLoop>),
}

pub(crate) enum Event {
    Connected(Limits),
    Message(Received),
    /// For each filter, why it was refused.
    Subscribed(Vec<Option<String>>),
    Unsubscribed,
    /// The end of an incoming QoS 2 exchange.
    Completed(u16),
    /// The oldest queued publish has left, under this packet id.
    Sent(u16),
    /// The end of an outgoing exchange, and the broker's refusal if there was one.
    Answered(u16, Option<String>),
    /// The same for a refused QoS 2 publish, whose place in flight rumqttc never frees.
    Leaked(u16, Option<String>),
    Disconnected,
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) in_flight: u16,
    pub(crate) packet_size: usize,
    /// The broker has said that it will not keep the session.
    pub(crate) forgets: bool,
}

/// Neither client's error leaves the request, with its payload, out of its `Debug`.
macro_rules! request {
    ($call:expr) => {
        $call.map_err(|_| BoxError::from("the connection has ended"))
    };
}

pub(crate) fn open(options: Options) -> (Client, Events) {
    match options.0 {
        Version::V3(options) => {
            let (client, mut events) = rumqttc::AsyncClient::new(*options, NEVER_FULL);
            events.network_options.set_tcp_nodelay(true);
            (Client::V3(client), Events::V3(Box::new(events)))
        }
        Version::V5(options) => {
            let (client, events) = v5::AsyncClient::new(*options, NEVER_FULL);
            (Client::V5(client), Events::V5(Box::new(events)))
        }
    }
}

impl Client {
    pub(crate) fn subscribe(&self, filters: &[String], qos: QoS) -> Result<(), BoxError> {
        let filters = filters.iter().cloned();
        match self {
            Self::V3(client) => request!(
                client
                    .try_subscribe_many(filters.map(|path| rumqttc::SubscribeFilter { path, qos }))
            ),
            Self::V5(client) => request!(client.try_subscribe_many(filters.map(|path| {
                // A resumed session has had the retained messages.
                let retain_forward_rule = packets::RetainForwardRule::OnNewSubscribe;
                packets::Filter { retain_forward_rule, ..packets::Filter::new(path, to_v5(qos)) }
            }))),
        }
    }

    pub(crate) fn unsubscribe(&self, filter: &str) -> Result<(), BoxError> {
        match self {
            Self::V3(client) => request!(client.try_unsubscribe(filter)),
            Self::V5(client) => request!(client.try_unsubscribe(filter)),
        }
    }

    pub(crate) fn ack(&self, qos: QoS, id: u16) -> Result<(), BoxError> {
        match self {
            Self::V3(client) => request!(client.try_ack(&stand_in_v3(qos, id))),
            Self::V5(client) => request!(client.try_ack(&stand_in_v5(qos, id))),
        }
    }

    pub(crate) fn publish(
        &self,
        topic: &str,
        body: Vec<u8>,
        PublishOptions { qos, retain, properties }: PublishOptions,
    ) -> Result<(), BoxError> {
        match (self, properties) {
            (Self::V3(client), _) => request!(client.try_publish(topic, qos, retain, body)),
            (Self::V5(client), None) => {
                request!(client.try_publish(topic, to_v5(qos), retain, body))
            }
            (Self::V5(client), Some(with)) => {
                request!(client.try_publish_with_properties(topic, to_v5(qos), retain, body, with))
            }
        }
    }

    pub(crate) fn disconnect(&self) -> Result<(), BoxError> {
        match self {
            Self::V3(client) => request!(client.try_disconnect()),
            Self::V5(client) => request!(client.try_disconnect()),
        }
    }
}

impl Events {
    /// Not cancel-safe. After an error it would reconnect, so it must be dropped instead.
    pub(crate) async fn next(&mut self) -> Result<Event, SourceError> {
        match self {
            Self::V3(events) => Ok(event_v3(events.poll().await.map_err(fault_v3)?, events)),
            Self::V5(events) => Ok(event_v5(events.poll().await.map_err(fault_v5)?, events)),
        }
    }

    /// What was read together with the error that ended the connection.
    pub(crate) fn unreported(&mut self) -> Option<Event> {
        Some(match self {
            Self::V3(events) => event_v3(events.state.events.pop_front()?, events),
            Self::V5(events) => event_v5(events.state.events.pop_front()?, events),
        })
    }

    pub(crate) fn keep_alive(&self) -> Duration {
        match self {
            Self::V3(events) => events.mqtt_options.keep_alive(),
            Self::V5(events) => events.options.keep_alive(),
        }
    }

    /// A process that died between PUBREC and PUBCOMP leaves a PUBREL for its successor. rumqttc
    /// drops the connection over one that it did not expect, on every attempt.
    pub(crate) fn expect_any_release(&mut self) {
        for id in 1..=u16::MAX {
            match self {
                Self::V3(events) => {
                    let packet = rumqttc::Packet::Publish(stand_in_v3(QoS::ExactlyOnce, id));
                    drop(events.state.handle_incoming_packet(packet));
                    events.state.events.clear();
                }
                Self::V5(events) => {
                    let packet = packets::Packet::Publish(stand_in_v5(QoS::ExactlyOnce, id));
                    drop(events.state.handle_incoming_packet(packet));
                    events.state.events.clear();
                }
            }
        }
    }
}

fn stand_in_v3(qos: QoS, pkid: u16) -> rumqttc::Publish {
    rumqttc::Publish { pkid, ..rumqttc::Publish::from_bytes("", qos, Bytes::new()) }
}

fn stand_in_v5(qos: QoS, pkid: u16) -> packets::Publish {
    packets::Publish { pkid, qos: to_v5(qos), ..Default::default() }
}

pub(crate) fn to_v5(qos: QoS) -> v5::mqttbytes::QoS {
    v5::mqttbytes::qos(qos as u8).unwrap_or_default()
}

fn event_v3(event: rumqttc::Event, events: &rumqttc::EventLoop) -> Event {
    match event {
        rumqttc::Event::Incoming(packet) => from_v3(packet, events.mqtt_options.inflight()),
        rumqttc::Event::Outgoing(outgoing) => from_outgoing(outgoing),
    }
}

fn event_v5(event: v5::Event, events: &v5::EventLoop) -> Event {
    match event {
        v5::Event::Incoming(packet) => from_v5(packet, &events.options),
        v5::Event::Outgoing(outgoing) => from_outgoing(outgoing),
    }
}

fn from_outgoing(outgoing: Outgoing) -> Event {
    match outgoing {
        Outgoing::Publish(id) => Event::Sent(id),
        Outgoing::PubComp(id) => Event::Completed(id),
        Outgoing::Disconnect => Event::Disconnected,
        _ => Event::Other,
    }
}

fn from_v3(packet: rumqttc::Packet, in_flight: u16) -> Event {
    use rumqttc::{Packet, SubscribeReasonCode::Failure};
    match packet {
        Packet::ConnAck(_) => {
            let in_flight = in_flight.min(V3_IN_FLIGHT);
            Event::Connected(Limits { in_flight, packet_size: usize::MAX, forgets: false })
        }
        Packet::Publish(rumqttc::Publish { dup, qos, retain, topic, pkid, payload }) => {
            Event::Message(Received { dup, qos, retain, topic, pkid, payload, properties: None })
        }
        Packet::SubAck(ack) => Event::Subscribed(
            ack.return_codes
                .iter()
                .map(|code| (*code == Failure).then(|| "refused".into()))
                .collect(),
        ),
        Packet::UnsubAck(_) => Event::Unsubscribed,
        Packet::PubAck(ack) => Event::Answered(ack.pkid, None),
        Packet::PubComp(ack) => Event::Answered(ack.pkid, None),
        _ => Event::Other,
    }
}

fn from_v5(packet: packets::Packet, options: &v5::MqttOptions) -> Event {
    use packets::{Packet, PubAckReason as Ack, PubRecReason as Rec, SubscribeReasonCode::Success};
    let refusal = |reason: &dyn std::fmt::Debug| Some(format!("{reason:?}"));
    match packet {
        Packet::ConnAck(ack) => {
            let granted = ack.properties.as_ref();
            let limits =
                [granted.and_then(|p| p.receive_max), options.get_outgoing_inflight_upper_limit()];
            Event::Connected(Limits {
                in_flight: limits.into_iter().flatten().min().unwrap_or(u16::MAX),
                packet_size: granted
                    .and_then(|p| p.max_packet_size)
                    .map_or(usize::MAX, |n| n as usize),
                forgets: options.session_expiry_interval() == Some(0),
            })
        }
        Packet::Publish(packets::Publish {
            dup,
            qos,
            retain,
            topic,
            pkid,
            payload,
            properties,
        }) => {
            let qos = rumqttc::qos(qos as u8).unwrap_or(QoS::AtMostOnce);
            let topic = String::from_utf8_lossy(&topic).into_owned();
            let properties = properties.map(Box::new);
            Event::Message(Received { dup, qos, retain, topic, pkid, payload, properties })
        }
        Packet::SubAck(ack) => Event::Subscribed(
            (ack.return_codes.iter())
                .map(|code| if let Success(_) = code { None } else { refusal(code) })
                .collect(),
        ),
        Packet::UnsubAck(_) => Event::Unsubscribed,
        Packet::PubAck(ack) => match ack.reason {
            Ack::Success | Ack::NoMatchingSubscribers => Event::Answered(ack.pkid, None),
            reason => Event::Answered(ack.pkid, refusal(&reason)),
        },
        Packet::PubRec(ack) if !matches!(ack.reason, Rec::Success | Rec::NoMatchingSubscribers) => {
            Event::Leaked(ack.pkid, refusal(&ack.reason))
        }
        Packet::PubComp(ack) => Event::Answered(ack.pkid, None),
        _ => Event::Other,
    }
}

fn fault_v3(error: rumqttc::ConnectionError) -> SourceError {
    use rumqttc::{ConnectReturnCode::ServiceUnavailable, ConnectionError::*};
    match error {
        ConnectionRefused(code) if code != ServiceUnavailable => SourceError::fatal(error),
        // Its own text holds the whole packet.
        NotConnAck(_) => "the broker did not answer with CONNACK".into(),
        error => error.to_string().into(),
    }
}

fn fault_v5(error: v5::ConnectionError) -> SourceError {
    use packets::ConnectReturnCode::*;
    use v5::ConnectionError::*;
    match error {
        ConnectionRefused(
            ServiceUnavailable
            | ServerUnavailable
            | ServerBusy
            | UnspecifiedError
            | ImplementationSpecificError
            | QuotaExceeded
            | UseAnotherServer
            | ConnectionRateExceeded,
        ) => error.into(),
        ConnectionRefused(_) => SourceError::fatal(error),
        NotConnAck(_) => "the broker did not answer with CONNACK".into(),
        error => error.to_string().into(),
    }
}
