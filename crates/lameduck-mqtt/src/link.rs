//! One connection's event loop, and the state that it keeps for everyone who waits on it.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use lameduck::{BoxError, CancellationToken};
use lameduck_consumer::{Lane, SourceError};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};

use crate::{
    Message, Publisher,
    inbox::{Inbox, Refused},
    message::Received,
    outbox::Outbox,
    wire::{Client, Event, Events, Limits},
};

const LONGEST_BURST: usize = 64;

pub(crate) struct Link {
    pub(crate) client: Client,
    pub(crate) state: watch::Sender<State>,
    pub(crate) limits: Limits,
    pub(crate) packet_ids: Arc<Semaphore>,
    pub(crate) ended: CancellationToken,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
    pub(crate) refusals: Option<Vec<Option<String>>>,
    /// Requests to unsubscribe that the broker has yet to answer.
    pub(crate) unsubscribing: usize,
    pub(crate) disconnected: bool,
    failure: Option<String>,
}

impl Link {
    pub(crate) fn new(client: Client, limits: Limits, kept_by_broker: bool) -> Self {
        let mut state = State::default();
        state.inbox.kept_by_broker = kept_by_broker;
        // rumqttc holds acknowledgements back too once its ids run out, and reuses them in a ring.
        let packet_ids = Arc::new(Semaphore::new(usize::from(limits.in_flight / 2).max(1)));
        Self {
            client,
            state: watch::Sender::new(state),
            limits,
            packet_ids,
            ended: CancellationToken::new(),
        }
    }

    /// Changes the state in a way that nobody waits for.
    pub(crate) fn quietly<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|state| {
            result = Some(change(state));
            false
        });
        result.expect("the closure is always called")
    }

    /// Waits until `holds`, or fails if the connection ends first.
    pub(crate) async fn until(&self, holds: impl Fn(&State) -> bool) -> Result<(), BoxError> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| holds(state) || state.failure.is_some()).await?;
        state.failure.clone().filter(|_| !holds(&state)).map_or(Ok(()), |why| Err(why.into()))
    }

    pub(crate) async fn failed(&self) -> SourceError {
        self.ended.cancelled().await;
        self.state.borrow().failure.clone().unwrap_or_default().into()
    }

    pub(crate) fn end(&self, reason: String) {
        self.state.send_modify(|state| {
            state.failure.get_or_insert(reason);
            (state.inbox.closed, state.outbox) = (true, Outbox::default());
            state.outbox.closed = true;
        });
        self.packet_ids.close();
        self.ended.cancel();
    }

    /// Never waits for anything but the socket, so keep-alives flow however busy the handlers are.
    pub(crate) async fn run(
        &self,
        mut events: Events,
        lane: &Lane<Message>,
        publisher: &Publisher,
    ) {
        let (mut burst, mut leaked) = (Vec::new(), 0);
        // Pings make an event in each interval, but version 5 sends none while a write is stuck.
        let patience = Some(2 * events.keep_alive()).filter(|patience| !patience.is_zero());
        let (mut check, mut stirred) = (pin!(sleep(Duration::ZERO)), true);
        let error = loop {
            let mut next = pin!(events.next());
            let event = poll_fn(|cx| {
                let event = next.as_mut().poll(cx);
                if event.is_ready() {
                    stirred = true;
                    return event;
                }
                self.deliver(&mut burst, lane, publisher);
                while let Some(patience) = patience
                    && check.as_mut().poll(cx).is_ready()
                {
                    if !std::mem::take(&mut stirred) {
                        return Poll::Ready(Err("the broker has stopped reading".into()));
                    }
                    check.as_mut().reset(Instant::now() + patience);
                }
                Poll::Pending
            });
            match event.await {
                Ok(Event::Other) => {}
                Ok(Event::Message(received)) => {
                    burst.push(received);
                    if burst.len() == LONGEST_BURST {
                        self.deliver(&mut burst, lane, publisher);
                        if lane.room_now() == 0 {
                            tokio::task::yield_now().await;
                        }
                    }
                }
                Ok(event) => {
                    // First, since an answer vouches for all that came before it.
                    self.deliver(&mut burst, lane, publisher);
                    leaked += u16::from(matches!(event, Event::Leaked(..)));
                    self.state.send_modify(|state| state.apply(event));
                    if leaked >= self.limits.in_flight.div_ceil(2).max(1) {
                        break "the broker has refused too many QoS 2 publishes".into();
                    }
                }
                Err(error) => break error,
            }
        };
        while let Some(event) = events.unreported() {
            burst.extend(if let Event::Message(received) = event { Some(received) } else { None });
        }
        self.deliver(&mut burst, lane, publisher);
        self.end(error.into_inner().to_string());
    }

    fn deliver(&self, burst: &mut Vec<Received>, lane: &Lane<Message>, publisher: &Publisher) {
        if burst.is_empty() {
            return;
        }
        let mut lost = 0;
        // Under the lock, so that nothing reaches the engine after the inbox has closed.
        self.quietly(|state| {
            lane.deliver(burst.drain(..).filter_map(|received| {
                let accepted = state.inbox.accept(received, publisher);
                lost += u64::from(matches!(accepted, Err(Refused::Lost)));
                accepted.ok()
            }));
        });
        if lost > 0 {
            lane.feed().count_lost(lost);
        }
    }
}

impl State {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Subscribed(refusals) => self.refusals = Some(refusals),
            Event::Unsubscribed => self.unsubscribing = self.unsubscribing.saturating_sub(1),
            Event::Completed(id) => drop(self.inbox.completing.remove(&id)),
            Event::Sent(id) => self.outbox.sent(id),
            Event::Answered(id, refusal) | Event::Leaked(id, refusal) => {
                self.outbox.answered(id, refusal)
            }
            Event::Disconnected => self.disconnected = true,
            Event::Connected(_) | Event::Message(_) | Event::Other => {}
        }
    }
}
