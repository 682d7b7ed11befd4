//! Pulls that never ask for more than there is room for, and end without stranding a message.

use std::{pin::pin, sync::Arc, time::Duration};

use async_nats::{Message, StatusCode, Subscriber, jetstream::consumer::pull::BatchConfig};
use futures_util::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
};
use lameduck_consumer::SourceError;
use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

use super::{JetStreamMessage, message::Origin, session::Puller};
use crate::link::{Link, stop_sending};

/// How long after its expiry a pull counts as open, in case the server never says that it ended.
const EXPIRY_GRACE: Duration = Duration::from_secs(2);
const BAD_REQUEST: u16 = 400;

pub(super) struct Pulls {
    /// A pull is answered on `{inbox}.{its size}`, since a refusal does not repeat the size.
    inbox: String,
    answers: Subscriber,
    /// How many messages the open pulls may still bring.
    asked: usize,
    all_expired: Instant,
    /// Why the server last refused a pull.
    problem: Option<String>,
    ended: bool,
}

impl Pulls {
    pub(super) async fn new(link: &Link) -> Result<Self, SourceError> {
        let inbox = link.client.new_inbox();
        let answers =
            link.client.subscribe(format!("{inbox}.*")).await.map_err(|_| link.closed())?;
        let all_expired = Instant::now();
        Ok(Self { inbox, answers, asked: 0, all_expired, problem: None, ended: false })
    }

    /// Ends the open pulls, and passes what they still bring to `take`. If this is cancelled, the
    /// next call goes on with it.
    pub(super) async fn end(
        &mut self,
        origin: &Arc<Origin>,
        mut take: impl FnMut(Vec<JetStreamMessage>),
    ) -> Result<(), SourceError> {
        if self.ended {
            return Ok(());
        }
        let (link, connection) = (&origin.link, origin.link.connection());
        while !origin.terms.cancels_pulls && connection.is_some() && self.asked > 0 {
            tokio::select! {
                first = self.answers.next() => take(self.burst(first, origin)?),
                () = sleep_until(self.all_expired) => break,
                () = link.leaves(connection) => break,
            }
        }
        // The server forgets a pull once nobody listens for its answers.
        stop_sending(&mut self.answers).await;
        link.round_trip().await?;
        if let first @ Some(_) = self.buffered() {
            take(self.burst(first, origin)?);
        }
        self.ended = true;
        Ok(())
    }

    pub(super) async fn pull_until_paused(&mut self, session: &Puller) -> Result<(), SourceError> {
        let lane = &session.lane;
        let link = &session.origin.link;
        let mut paused = pin!(lane.feed().paused());
        // Beside an open pull, a smaller one is not worth its request.
        let worthwhile = lane.feed().window().div_ceil(4);
        let mut connection = link.connection();
        let mut reconnect = pin!(link.leaves(connection));
        let mut recovery = pin!(Fuse::terminated());
        loop {
            if let Some(problem) = self.problem.take() {
                recovery.set(session.ride_out(problem).fuse());
            }
            let least = if self.asked == 0 { 1 } else { self.asked + worthwhile };
            let may_pull = connection.is_some() && recovery.is_terminated();
            tokio::select! {
                biased;
                () = &mut paused => return Ok(()),
                Some(room) = lane.room_for(least), if may_pull => self.pull(session, room - self.asked).await?,
                first = self.answers.next() => lane.deliver(self.burst(first, &session.origin)?),
                recovered = &mut recovery => recovered.map(drop)?,
                () = sleep_until(self.all_expired), if self.asked > 0 => {
                    self.asked = 0;
                    self.problem = Some("a pull got no answer".into());
                }
                () = &mut reconnect => {
                    (connection, self.asked) = (link.connection(), 0);
                    reconnect.set(link.leaves(connection));
                }
            }
        }
    }

    async fn pull(&mut self, session: &Puller, room: usize) -> Result<(), SourceError> {
        let (link, terms) = (&session.origin.link, &session.origin.terms);
        let batch = room.min(terms.max_batch);
        let request = BatchConfig { batch, expires: Some(terms.pull_expiry), ..Default::default() };
        let inbox = format!("{}.{batch}", self.inbox).into();
        session.consumer.request_batch(request, inbox).await.map_err(|_| link.closed())?;
        self.asked += batch;
        self.all_expired = Instant::now() + terms.pull_expiry + EXPIRY_GRACE;
        Ok(())
    }

    /// Tokio's budget would make the buffer look empty after 128 messages.
    fn buffered(&mut self) -> Option<Message> {
        unconstrained(self.answers.next()).now_or_never().flatten()
    }

    /// The messages among `first` and all that has arrived behind it.
    fn burst(
        &mut self,
        first: Option<Message>,
        origin: &Arc<Origin>,
    ) -> Result<Vec<JetStreamMessage>, SourceError> {
        let (mut burst, mut next) = (Vec::new(), Some(first.ok_or_else(|| origin.link.closed())?));
        while let Some(answer) = next {
            if answer.reply.is_some() {
                burst.extend(JetStreamMessage::new(answer, origin));
            } else {
                self.end_pull(&answer)?;
            }
            next = self.buffered();
        }
        self.asked = self.asked.saturating_sub(burst.len());
        Ok(burst)
    }

    fn end_pull(&mut self, answer: &Message) -> Result<(), SourceError> {
        let Some(status) = answer.status else { return Ok(()) };
        let unfilled = answer.headers.as_ref().and_then(|h| h.get("Nats-Pending-Messages"));
        let unfilled = unfilled.map(|n| n.as_str()).or(answer.subject.rsplit('.').next());
        self.asked = self.asked.saturating_sub(unfilled.and_then(|n| n.parse().ok()).unwrap_or(0));
        if status == StatusCode::TIMEOUT {
            return Ok(());
        }
        let description = answer.description.as_deref().unwrap_or("No Responders");
        let problem = format!("a pull was answered with {status} {description}");
        if status.as_u16() == BAD_REQUEST {
            return Err(SourceError::fatal(problem));
        }
        self.problem = Some(problem);
        Ok(())
    }
}
