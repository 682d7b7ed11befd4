//! Stands in for the client of a hosted queue such as SQS, network delay included.
//!
//! A received message is hidden for the visibility timeout, and comes again unless it is deleted.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep};

const ONE_WAY: Duration = Duration::from_millis(5);
const LONG_POLL: Duration = Duration::from_millis(500);
/// A message that was received this often is a dead letter.
const MOST_RECEIVES: u32 = 8;

#[derive(Clone)]
pub struct Client {
    pub visibility_timeout: Duration,
    messages: Arc<Mutex<Vec<Stored>>>,
}

struct Stored {
    body: String,
    receives: u32,
    visible_at: Instant,
    deleted: bool,
}

pub struct Received {
    pub body: String,
    pub receipt: Receipt,
}

/// Good until the message is received again.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: usize,
    pub receives: u32,
}

impl Client {
    pub fn new(visibility_timeout: Duration) -> Self {
        Self { visibility_timeout, messages: Arc::default() }
    }

    pub fn send(&self, body: String) {
        let stored = Stored { body, receives: 0, visible_at: Instant::now(), deleted: false };
        self.messages.lock().unwrap().push(stored);
    }

    /// How many messages are not deleted.
    pub fn count(&self) -> usize {
        self.messages.lock().unwrap().iter().filter(|message| !message.deleted).count()
    }

    /// Waits a while for a message. The queue goes on with it even if this future is dropped.
    pub async fn receive(&self, most: usize) -> io::Result<Vec<Received>> {
        let queue = self.clone();
        let request = tokio::spawn(async move {
            let ends = Instant::now() + LONG_POLL;
            loop {
                sleep(ONE_WAY).await;
                let received = queue.hide(most);
                if !received.is_empty() || Instant::now() >= ends {
                    sleep(ONE_WAY).await;
                    return received;
                }
            }
        });
        Ok(request.await?)
    }

    fn hide(&self, most: usize) -> Vec<Received> {
        let (mut messages, now) = (self.messages.lock().unwrap(), Instant::now());
        let visible = |m: &Stored| !m.deleted && m.receives < MOST_RECEIVES && m.visible_at <= now;
        let chosen = messages.iter_mut().enumerate().filter(|(_, m)| visible(m)).take(most);
        let hide = |(id, message): (usize, &mut Stored)| {
            message.receives += 1;
            message.visible_at = now + self.visibility_timeout;
            let receipt = Receipt { id, receives: message.receives };
            Received { body: message.body.clone(), receipt }
        };
        chosen.map(hide).collect()
    }

    pub async fn delete(&self, receipts: Vec<Receipt>) -> io::Result<()> {
        self.change(receipts, |message| message.deleted = true).await
    }

    pub async fn hide_for(&self, receipts: Vec<Receipt>, time: Duration) -> io::Result<()> {
        self.change(receipts, |message| message.visible_at = Instant::now() + time).await
    }

    async fn change(&self, receipts: Vec<Receipt>, change: impl Fn(&mut Stored)) -> io::Result<()> {
        if !receipts.is_empty() {
            sleep(ONE_WAY).await;
            for receipt in receipts {
                let message = &mut self.messages.lock().unwrap()[receipt.id];
                if message.receives == receipt.receives {
                    change(message);
                }
            }
            sleep(ONE_WAY).await;
        }
        Ok(())
    }
}
