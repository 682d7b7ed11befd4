//! The book behind one lock, and who is woken when it changes.

use std::{
    sync::{Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use lameduck::{CancellationToken, GateContext, Guard, Pass, lock};
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore},
    time::Instant,
};

use crate::{
    Message,
    book::{Book, End, Job, Phase},
    meters::Meters,
    options::Options,
    pace::Pace,
};

pub(crate) struct Engine<M> {
    pub(crate) options: Options<M>,
    state: Mutex<State<M>>,
    started: OnceLock<Started>,
    /// A permit calls one idle worker. Closed once no more will be needed.
    calls: Semaphore,
    /// Wakes the driver to settle messages, or to finish.
    pub(crate) settler: Notify,
    /// Wakes the driver when the book needs an earlier tick.
    pub(crate) timer: Notify,
    /// Wakes whoever waits for room in a lane, or for one to empty.
    pub(crate) lanes: Notify,
    pub(crate) subscribed: CancellationToken,
    pub(crate) paused: CancellationToken,
    pub(crate) closing: CancellationToken,
}

struct State<M> {
    book: Book<M>,
    /// Calls that no worker has answered yet.
    unanswered: usize,
    pace: Pace,
    /// Shows the messages in hand in the tracker, and holds the drain until the consumer is done.
    tally: Option<Guard>,
    announced: Announced,
}

impl<M: Message> State<M> {
    fn finish(&mut self, job: &mut Job<M>, end: End, took: Duration) {
        self.pace.note(took);
        self.book.finish(job, end, Instant::now);
    }
}

#[derive(Default)]
struct Announced {
    held: usize,
    failing: usize,
    tick: Option<Instant>,
}

pub(crate) struct Started {
    pub(crate) cx: GateContext,
    pub(crate) meters: Meters,
}

impl<M: Message> Engine<M> {
    pub(crate) fn new(options: Options<M>) -> Self {
        let state = State {
            book: Book::new(options.limits),
            unanswered: 0,
            pace: Pace::on(0),
            tally: None,
            announced: Announced::default(),
        };
        Self {
            options,
            state: Mutex::new(state),
            started: OnceLock::new(),
            calls: Semaphore::new(0),
            settler: Notify::new(),
            timer: Notify::new(),
            lanes: Notify::new(),
            subscribed: CancellationToken::new(),
            paused: CancellationToken::new(),
            closing: CancellationToken::new(),
        }
    }

    pub(crate) fn start(&self, cx: &GateContext, pass: &Pass) {
        self.started.get_or_init(|| Started { cx: cx.clone(), meters: Meters::new(cx.name()) });
        let mut state = lock(&self.state);
        state.pace = Pace::on(Handle::current().metrics().num_workers());
        state.tally = Some(pass.hold());
    }

    /// For the tasks that `start` leads to.
    pub(crate) fn started(&self) -> &Started {
        self.started.wait()
    }

    pub(crate) fn try_started(&self) -> Option<&Started> {
        self.started.get()
    }

    pub(crate) fn stop(&self, phase: Phase) {
        // Under one lock, so that a source never finds its lane closed but the feed not paused.
        self.update(|book| {
            book.advance(phase);
            self.paused.cancel();
        });
        self.lanes.notify_waiters();
    }

    /// Stops holding the drain, apart from handlers that are still running.
    pub(crate) fn leave_tracker(&self) {
        lock(&self.state).tally = None;
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Book<M>) -> T) -> T {
        read(&lock(&self.state).book)
    }

    /// Changes the book, and wakes whoever has something to do.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Book<M>) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state.book);
        self.announce(state);
        result
    }

    pub(crate) fn end_job(&self, job: &mut Job<M>, end: End, took: Duration) {
        let mut state = lock(&self.state);
        state.finish(job, end, took);
        self.announce(state);
    }

    /// Ends the job that just ran, if any, and takes the next if one is ready.
    ///
    /// If one is, nobody is woken: the caller must [`update`](Self::update) before it waits for
    /// anything else.
    pub(crate) fn next_job(&self, job: &mut Job<M>, ended: Option<(End, Duration)>) -> bool {
        let mut state = lock(&self.state);
        if let Some((end, took)) = ended {
            state.finish(job, end, took);
        }
        self.start_or_announce(state, job)
    }

    /// For when [`next_job`](Self::next_job) found none. False once there will be none.
    pub(crate) async fn await_job(&self, job: &mut Job<M>) -> bool {
        while let Ok(call) = self.calls.acquire().await {
            call.forget();
            let mut state = lock(&self.state);
            state.unanswered -= 1;
            if self.start_or_announce(state, job) {
                return true;
            }
        }
        false
    }

    fn start_or_announce(&self, mut state: MutexGuard<'_, State<M>>, job: &mut Job<M>) -> bool {
        let started = state.book.start(job);
        if !started {
            self.announce(state);
        }
        started
    }

    fn announce(&self, mut guard: MutexGuard<'_, State<M>>) {
        let State { book, unanswered, pace, tally, announced } = &mut *guard;
        let calls = pace.calls_for(book.startable()).saturating_sub(*unanswered);
        *unanswered += calls;

        let now = Announced { held: book.held(), failing: book.failing(), tick: book.next_tick() };
        let more_room = now.held < announced.held || now.failing != announced.failing;
        let earlier_tick = now.tick.is_some_and(|at| announced.tick.is_none_or(|was| at < was));
        if now.held != announced.held || now.failing != announced.failing {
            if let Some(tally) = tally {
                tally.count_as(now.held.try_into().unwrap_or(u32::MAX));
            }
            if let Some(started) = self.try_started() {
                started.meters.in_hand(now.held, now.failing);
            }
        }
        *announced = now;
        let (settle, exhausted) =
            (book.has_settlements() || book.is_settled(), book.is_exhausted());
        drop(guard);

        if exhausted {
            self.calls.close();
        } else if calls > 0 {
            self.calls.add_permits(calls);
        }
        if settle {
            self.settler.notify_one();
        }
        if earlier_tick {
            self.timer.notify_one();
        }
        if more_room {
            self.lanes.notify_waiters();
        }
    }
}
