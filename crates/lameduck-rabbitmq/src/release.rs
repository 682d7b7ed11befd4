//! Making acknowledgements certain, and handing the rest to the peers.

use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use lameduck::lock;

use crate::{
    dial::{REPLY_SUCCESS, is_in_exclusive_use, is_missing_queue},
    subscription::Subscription,
};

/// With 32 commands pending at a quorum queue, the broker keeps further acknowledgements in the
/// channel, and a close discards them. Half of that leaves room for a lowered
/// `quorum_commands_soft_limit`.
const NEVER_HELD_BACK: usize = 16;

impl Subscription {
    pub(crate) async fn confirm_and_hand_over(&self) -> lapin::Result<()> {
        // On the user's channel, their publishes are pending commands too.
        let harmless = if self.connection.is_some() { NEVER_HELD_BACK } else { 0 };
        if self.unconfirmed.load(Ordering::Relaxed) > harmless
            && let Err(error) = self.barrier().await
        {
            // These close the channel, and come from a deleted queue or an exclusive consumer's
            // classic one. Neither holds acknowledgements back.
            let settled = is_missing_queue(&error) || is_in_exclusive_use(&error);
            return if settled { Ok(()) } else { Err(error) };
        }

        if self.connection.is_some() {
            self.close_channel().await
        } else if self.stays_subscribed() {
            // Whatever was requeued would come straight back. `close` hands it over.
            Ok(())
        } else {
            let frames = lock(&self.epoch).tags.give_back_all();
            self.send(frames).await
        }
    }

    /// Subscribing and cancelling both wait for a quorum queue to apply all that came before, and
    /// AMQP has nothing else that does. The price is that one message may be delivered in vain.
    async fn barrier(&self) -> lapin::Result<()> {
        self.set_prefetch(1).await?;
        let mut throwaway = self.consume().await?;
        self.cancel(&throwaway).await?;
        while let Some(delivery) = throwaway.next().await {
            lock(&self.epoch).tags.receive(delivery?.delivery_tag);
        }
        Ok(())
    }

    pub(crate) async fn close_channel(&self) -> lapin::Result<()> {
        // The user may have closed theirs, or another gate that shares it.
        if self.connection.is_none() && !self.channel.status().connected() {
            return Ok(());
        }
        self.channel.close(REPLY_SUCCESS, "shutting down".into()).await
    }
}
