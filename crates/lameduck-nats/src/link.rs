//! A client, and what async-nats does not offer on one: a round trip, and a real end to a
//! subscription.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_nats::{Client, Subscriber, connection::State};
use futures_util::StreamExt;
use lameduck_consumer::SourceError;
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::{sleep, timeout},
};

/// The client tells only its one event callback of a reconnect, and that may be the user's.
const STATE_POLL: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) client: Client,
    /// The server's permission errors. Silent on the user's client.
    refusals: broadcast::Sender<String>,
    borrowed: bool,
    /// Whether a handler may have published.
    lent: AtomicBool,
}

/// One of the connections that a client makes in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Connection(u64);

impl Link {
    pub(crate) fn new(client: Client, refusals: broadcast::Sender<String>, borrowed: bool) -> Self {
        Self { client, refusals, borrowed, lent: false.into() }
    }

    /// The client, for a handler to publish on.
    pub(crate) fn publisher(&self) -> &Client {
        self.lent.store(true, Ordering::Relaxed);
        &self.client
    }

    /// Makes sure that the server has what others published on the client.
    pub(crate) async fn flush(&self) -> Result<(), SourceError> {
        let lent = self.lent.load(Ordering::Relaxed);
        let reached = (lent || self.borrowed) && self.round_trip().await?;
        if lent && !reached {
            return Err("NATS is not connected, so the last replies may not have been sent".into());
        }
        Ok(())
    }

    pub(crate) fn connection(&self) -> Option<Connection> {
        let connects = self.client.statistics().connects.load(Ordering::Relaxed);
        (self.client.connection_state() == State::Connected).then_some(Connection(connects))
    }

    /// Resolves once the client is no longer on `connection`, or no longer without one.
    pub(crate) async fn leaves(&self, connection: Option<Connection>) {
        while self.connection() == connection {
            sleep(STATE_POLL).await;
        }
    }

    /// Resolves with the next permission error from now on that mentions `subject`.
    pub(crate) fn refusal(&self, subject: String) -> impl Future<Output = String> + use<> {
        let mut refusals = self.refusals.subscribe();
        async move {
            loop {
                match refusals.recv().await {
                    Ok(text) if text.contains(&subject) => return text,
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return std::future::pending().await,
                }
            }
        }
    }

    /// Waits until the server has read all that was sent before, and the client all that the server
    /// sent by then. False if there is no connection, or it ends first.
    ///
    /// `Client::flush` and `Subscriber::drain` return without hearing from the server.
    pub(crate) async fn round_trip(&self) -> Result<bool, SourceError> {
        let connection @ Some(_) = self.connection() else { return Ok(false) };
        let inbox = self.client.new_inbox();
        // Any answer will do: the echo, "no responders" under `no_echo`, or a permission error.
        let refusal = self.refusal(inbox.clone());
        let echo = async {
            let mut echoes = self.client.subscribe(inbox.clone()).await?;
            self.client.publish_with_reply(inbox.clone(), inbox, "".into()).await?;
            Ok::<_, SourceError>(echoes.next().await.is_some())
        };
        let answered = tokio::select! {
            answered = echo => answered?,
            _ = refusal => true,
            () = self.leaves(connection) => false,
        };
        Ok(answered && self.connection() == connection)
    }

    /// A round trip at start-up, which shows that the one at the shutdown will work.
    pub(crate) async fn probe(&self) -> Result<(), SourceError> {
        match timeout(PROBE_TIMEOUT, self.round_trip()).await {
            Ok(answered) => answered?.then_some(()).ok_or_else(|| "NATS is not connected".into()),
            Err(_) if self.borrowed => Err(SourceError::fatal(
                "a message to the client's own inbox got no answer, and the drain needs one: let \
                 this user publish and subscribe to its inbox prefix, or use `connect_with`",
            )),
            Err(_) => Err(format!("NATS did not answer within {PROBE_TIMEOUT:?}").into()),
        }
    }

    /// For a client that has given up reconnecting, or was drained.
    pub(crate) fn closed(&self) -> SourceError {
        let error = "the NATS client was closed";
        if self.borrowed { SourceError::fatal(error) } else { error.into() }
    }
}

/// Unsubscribes at the server while the client still takes what is on the wire, which
/// `Subscriber::drain` would drop. A round trip after this brings in the last message.
///
/// The client keeps the subscription for a count that it never reaches. The server reads counts of
/// up to nine digits, and takes a longer one for none.
pub(crate) async fn stop_sending(subscriber: &mut Subscriber) {
    // It fails only on a closed client, which gets no more messages either.
    let _ = subscriber.unsubscribe_after(u64::MAX).await;
}
