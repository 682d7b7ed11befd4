//! Messages that have arrived, and which of them may be acknowledged. No I/O.

use std::{collections::HashSet, sync::Arc};

use lameduck_consumer::{Handback, Outcome, Prefix};
use rumqttc::QoS;

use crate::{
    Message, Publisher,
    message::{Inner, Received},
};

/// Nothing holds QoS 0 back at the broker, and the socket must be read for acknowledgements and
/// keep-alives. Beyond either limit such messages are dropped, and counted as lost.
const MOST_UNACKNOWLEDGEABLE: usize = 65_536;
const MOST_UNACKNOWLEDGEABLE_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Inbox {
    /// Whether the session keeps what is not acknowledged for a successor.
    pub(crate) kept_by_broker: bool,
    pub(crate) closed: bool,
    pub(crate) arrivals: u64,
    /// Whether an acknowledgement has been queued since the last round trip began.
    pub(crate) unconfirmed: bool,
    /// QoS 2 messages between our PUBREC and our PUBCOMP.
    pub(crate) completing: HashSet<u16>,
    /// MQTT wants acknowledgements in the order of arrival.
    order: Prefix<(QoS, u16)>,
    /// Unfinished, and passed over so that the messages behind them can still come.
    passed_over: HashSet<u16>,
    unacknowledgeable: usize,
    unacknowledgeable_bytes: usize,
}

pub(crate) enum Refused {
    Lost,
    LeftToSuccessor,
}

impl Inbox {
    pub(crate) fn accept(
        &mut self,
        received: Received,
        publisher: &Publisher,
    ) -> Result<Message, Refused> {
        self.arrivals += 1;
        let needs_ack = received.qos != QoS::AtMostOnce;
        let comes_back = needs_ack && self.kept_by_broker;
        let full = self.unacknowledgeable >= MOST_UNACKNOWLEDGEABLE
            || self.unacknowledgeable_bytes >= MOST_UNACKNOWLEDGEABLE_BYTES;
        if self.closed || (full && !needs_ack) {
            return Err(if comes_back { Refused::LeftToSuccessor } else { Refused::Lost });
        }
        if !needs_ack {
            self.unacknowledgeable += 1;
            self.unacknowledgeable_bytes += received.payload.len();
        }
        let ticket = needs_ack.then(|| self.order.push((received.qos, received.pkid)));
        let handback = if comes_back { Handback::Free } else { Handback::Impossible };
        Ok(Message(Arc::new(Inner { received, handback, ticket, publisher: publisher.clone() })))
    }

    pub(crate) fn settle(&mut self, message: &Message, outcome: Outcome) {
        match message.0.ticket {
            None => {
                self.unacknowledgeable -= 1;
                self.unacknowledgeable_bytes -= message.body().len();
            }
            Some(ticket) if outcome != Outcome::GiveBack => self.order.finish(ticket),
            Some(_) if self.kept_by_broker => {}
            Some(ticket) => {
                self.passed_over.insert(message.packet_id());
                self.order.finish(ticket);
            }
        }
    }

    pub(crate) fn next_ack(&mut self) -> Option<(QoS, u16)> {
        let mut finished = std::iter::from_fn(|| self.order.pop_finished());
        let (qos, id) = finished.find(|(_, id)| !self.passed_over.contains(id))?;
        self.unconfirmed = true;
        if qos == QoS::ExactlyOnce {
            self.completing.insert(id);
        }
        Some((qos, id))
    }
}
