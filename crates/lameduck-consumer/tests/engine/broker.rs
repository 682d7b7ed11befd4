//! A queue in memory that records what it is told, and when.

use std::{
    collections::VecDeque,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use lameduck_consumer::*;
use tokio::{sync::Notify, time::Instant};

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub id: u64,
    pub handback: Handback,
}

impl Message for Job {
    fn name(&self) -> impl Display {
        format!("job {}", self.id)
    }

    fn handback(&self) -> Handback {
        self.handback
    }
}

#[derive(Default)]
pub struct State {
    pub waiting: VecDeque<Job>,
    pub events: Vec<String>,
    pub fault: Option<SourceError>,
    pub refuses_connections: bool,
    pub lease: Option<Duration>,
}

#[derive(Clone)]
pub struct Broker(Arc<(Mutex<State>, Notify)>, Instant);

impl Broker {
    pub fn with(jobs: u64, handback: Handback) -> Self {
        let broker = Self(Arc::default(), Instant::now());
        broker.change(|state| state.waiting.extend((0..jobs).map(|id| Job { id, handback })));
        broker
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.1.notify_one();
    }

    pub fn note(&self, event: impl Display) {
        self.state().events.push(format!("{event} @{}", self.1.elapsed().as_millis()));
    }

    /// The events that start with `kind`, without it.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let state = self.state();
        state.events.iter().filter_map(|e| Some(e.strip_prefix(kind)?.trim().to_owned())).collect()
    }
}

pub struct Connection(Broker, Lane<Job>);

impl Source for Broker {
    type Message = Job;
    type Session = Connection;

    async fn open(&mut self, feed: Feed<Job>) -> Result<Connection, SourceError> {
        if self.state().refuses_connections {
            return Err("connection refused".into());
        }
        self.note("open");
        Ok(Connection(self.clone(), feed.lane(feed.window(), Settling::OneByOne)))
    }
}

impl Session for Connection {
    type Message = Job;

    async fn receive(&self) -> Result<(), SourceError> {
        let Self(broker, lane) = self;
        while let Some(room) = lane.room().await {
            let jobs: Vec<_> = {
                let mut state = broker.state();
                state.fault.take().map_or(Ok(()), Err)?;
                std::iter::from_fn(|| state.waiting.pop_front()).take(room).collect()
            };
            if jobs.is_empty() {
                tokio::select! { () = broker.0.1.notified() => {}, () = lane.feed().paused() => {} }
            }
            lane.deliver(jobs);
        }
        Ok(())
    }

    async fn settle(&self, settled: &[Settlement<Job>]) -> Result<(), SourceError> {
        settled.iter().for_each(|s| self.0.note(format_args!("{:?} {}", s.outcome, s.message.id)));
        Ok(())
    }

    fn renewal_interval(&self) -> Option<Duration> {
        self.0.state().lease
    }

    async fn renew(&self, held: &[Job]) -> Result<(), SourceError> {
        self.0.note(format_args!("renew {}", held.len()));
        Ok(())
    }

    async fn release(&self) -> Result<(), SourceError> {
        self.0.note("release");
        Ok(())
    }

    async fn close(&self) -> Result<(), SourceError> {
        self.0.note("close");
        Ok(())
    }
}
