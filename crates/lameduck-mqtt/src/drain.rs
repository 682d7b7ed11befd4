//! The exchanges that end a subscription and a connection without losing anything.

use std::time::Duration;

use lameduck::BoxError;
use lameduck_consumer::Lane;
use rumqttc::QoS;
use tokio::time::timeout;

use crate::{Message, link::Link};

/// Unsubscribing from it changes nothing, and the answer shows that all before it was taken in.
const UNUSED_FILTER: &str = "lameduck/unused";
/// A broker should close the connection after DISCONNECT, but need not.
const HANG_UP_TIMEOUT: Duration = Duration::from_millis(500);

impl Link {
    pub(crate) async fn unsubscribe(&self, filters: &[impl AsRef<str>]) -> Result<(), BoxError> {
        self.quietly(|state| {
            state.unsubscribing += filters.len();
            state.inbox.unconfirmed = false;
            filters.iter().try_for_each(|filter| self.client.unsubscribe(filter.as_ref()))
        })?;
        self.until(|state| state.unsubscribing == 0).await
    }

    /// Returns once the broker has taken in every acknowledgement so far.
    pub(crate) async fn round_trip(&self) -> Result<(), BoxError> {
        self.until(|state| state.inbox.completing.is_empty()).await?;
        self.unsubscribe(&[UNUSED_FILTER]).await
    }

    /// What the broker had queued for this client keeps coming after UNSUBACK, as acknowledgements
    /// make room for it, and no peer would ever get it.
    pub(crate) async fn collect_what_is_owed(
        &self,
        lane: &Lane<Message>,
        qos: QoS,
    ) -> Result<(), BoxError> {
        let (needed, mut quiet_rounds) = (if qos == QoS::ExactlyOnce { 2 } else { 1 }, 0);
        while quiet_rounds < needed {
            let arrivals = self.state.borrow().inbox.arrivals;
            lane.settled().await;
            self.round_trip().await?;
            let quiet = self.state.borrow().inbox.arrivals == arrivals;
            quiet_rounds = if quiet { quiet_rounds + 1 } else { 0 };
        }
        Ok(())
    }

    pub(crate) async fn disconnect(&self) -> Result<(), BoxError> {
        self.quietly(|state| state.outbox.closed = true);
        self.until(|state| state.outbox.is_empty()).await?;
        // The acknowledgements are certain by now, so a connection that is gone has lost nothing.
        if self.client.disconnect().is_ok() && self.until(|state| state.disconnected).await.is_ok()
        {
            // Closing first, with input unread, would reset the connection and fire the will.
            let _ = timeout(HANG_UP_TIMEOUT, self.ended.cancelled()).await;
        }
        Ok(())
    }
}
