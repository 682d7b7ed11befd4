//! Sending acknowledgements, and making them certain.

use async_nats::{RequestErrorKind, Subject, jetstream::AckKind};
use lameduck_consumer::SourceError;

use super::session::Puller;

type Ack = (Subject, AckKind);

/// A server that crashed forgets its last deliveries, and never answers their acknowledgements.
const MOST_IGNORED: u32 = 2;

impl Puller {
    pub(super) async fn send(&self, acks: &[Ack]) -> Result<(), SourceError> {
        let link = &self.origin.link;
        for (subject, kind) in acks {
            link.client
                .publish(subject.clone(), (*kind).into())
                .await
                .map_err(|_| link.closed())?;
        }
        Ok(())
    }

    /// A consumer takes its acknowledgements in order, so an answer to the last confirms all that
    /// went through the same connection. Without one they are sent again.
    pub(super) async fn send_confirmed(&self, acks: &[Ack]) -> Result<(), SourceError> {
        let Some(((subject, kind), earlier)) = acks.split_last() else { return Ok(()) };
        let (link, mut ignored) = (&self.origin.link, 0);
        while ignored < MOST_IGNORED {
            let connection = link.connection();
            if connection.is_none() {
                link.leaves(connection).await;
                continue;
            }
            let attempt = async {
                self.send(earlier).await?;
                // Unlike `double_ack`, this takes "no responders" for an error.
                Ok::<_, SourceError>(link.client.request(subject.clone(), (*kind).into()).await)
            };
            let answer = tokio::select! {
                biased;
                refusal = self.refusal() => return Err(SourceError::fatal(refusal)),
                answer = attempt => answer?,
                () = link.leaves(connection) => continue,
            };
            match answer {
                Ok(_) if link.connection() == connection => return Ok(()),
                Ok(_) => {}
                Err(error) => {
                    let is_up =
                        self.ride_out(format!("an acknowledgement failed: {error}")).await?;
                    ignored += u32::from(is_up && error.kind() == RequestErrorKind::TimedOut);
                }
            }
        }
        Err("the consumer ignores acknowledgements, so it will deliver those messages again".into())
    }
}
