//! One connection of a framed server: decode, handle, reply, and know when to hang up.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{self, Poll},
};

use futures_util::FutureExt;
use lameduck::{BoxError, ShuttingDown};
use tokio::{io::AsyncWriteExt, task::yield_now};
use tokio_util::codec::{Decoder, Encoder};

use super::{Options, Refused, frames::Frames, pipeline::Pipeline};
use crate::{Connection, Context, Ticket, alarm::alarm};

/// How often the last look for late frames may read, so that a flood cannot hold the exit.
const LAST_READS: usize = 16;

pub(super) struct Session<C: Decoder, H, F: Future, Reply> {
    cx: Context,
    frames: Frames<C>,
    handler: H,
    options: Arc<Options<C::Item, Reply>>,
    running: Pipeline<F>,
    /// Covers the frames that are answered without waiting, until their replies are written.
    batch: Option<Ticket>,
    started: u64,
    /// Not yet added to the report.
    finished: u64,
    state: State,
    error: Option<BoxError>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Open,
    /// The input has ended or makes no sense. What was started is still answered.
    Deaf,
    /// A reply is missing, and the caller would take any later one for it.
    Mute,
}

impl<C, H, F, Reply> Session<C, H, F, Reply>
where
    C: Decoder<Error: Into<BoxError>> + Encoder<Reply, Error: Into<BoxError>>,
    H: FnOnce(C::Item, Context) -> F + Clone,
    F: Future<Output = Result<Option<Reply>, BoxError>>,
{
    pub(super) fn new(
        connection: Connection,
        codec: C,
        handler: H,
        options: Arc<Options<C::Item, Reply>>,
    ) -> Self {
        Self {
            cx: connection.context().clone(),
            frames: Frames::new(connection, codec, options.max_frame_size),
            handler,
            options,
            running: Pipeline::new(),
            batch: None,
            started: 0,
            finished: 0,
            state: State::Open,
            error: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), BoxError> {
        let cx = self.cx.clone();
        // Wakes the task at the pause, and again at the cutoff.
        let mut alarm = pin!(alarm(cx.cutoff()).fuse());
        poll_fn(|task| {
            let _ = alarm.as_mut().poll(task);
            self.poll_serve(task)
        })
        .await;

        if self.state == State::Open {
            self.take_leave().await?;
        }
        self.frames.connection.shutdown().await?;
        self.error.map_or(Ok(()), Err)
    }

    /// Ready when nothing is owed and nothing more will be started.
    fn poll_serve(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        loop {
            self.running.drive(task);
            while let Some((result, ticket)) = self.running.take() {
                self.batch = Some(ticket);
                self.answer(result);
            }

            let waiting = self.running.len();
            let needs_input = self.start_buffered(task);
            if self.running.len() > waiting.max(1) {
                // Only a handler that began alone has been polled.
                continue;
            }

            let backlogged = self.frames.is_backlogged();
            let flushed = self.flush(task);
            if backlogged && flushed {
                continue;
            }
            if needs_input && self.state == State::Open {
                match self.frames.poll_fill(task) {
                    Poll::Ready(Ok(true)) => continue,
                    Poll::Ready(Ok(false)) => self.state = State::Deaf,
                    Poll::Ready(Err(error)) => self.fail(State::Deaf, error.into()),
                    Poll::Pending => {}
                }
            }
            let done = flushed && self.running.len() == 0 && self.expects_nothing();
            return if done { Poll::Ready(()) } else { Poll::Pending };
        }
    }

    /// Starts the frames that have been read. True if there is room for more.
    fn start_buffered(&mut self, task: &mut task::Context<'_>) -> bool {
        while self.state == State::Open
            && self.running.len() < self.options.pipeline
            && !self.frames.is_backlogged()
            && !self.cx.is_past_cutoff()
        {
            match self.frames.decode() {
                Ok(Some(frame)) => self.start(frame, task),
                Ok(None) => return true,
                Err(error) => self.fail(State::Deaf, error),
            }
        }
        false
    }

    #[inline]
    fn start(&mut self, frame: C::Item, task: &mut task::Context<'_>) {
        self.started += 1;
        let begin = || self.cx.begin(format_args!("frame {}", self.started));
        let opens_batch = self.batch.is_none();
        self.batch.get_or_insert_with(begin);

        let handler = self.handler.clone()(frame, self.cx.clone());
        let ticket = || self.batch.take_if(|_| opens_batch).unwrap_or_else(begin);
        if let Some(result) = self.running.start(handler, ticket, task) {
            self.answer(result);
        }
    }

    #[inline]
    fn answer(&mut self, result: F::Output) {
        let reply = match result {
            Ok(reply) => {
                self.finished += 1;
                reply
            }
            Err(error) if ShuttingDown::is_in(&*error) => {
                self.cx.count_returned(1);
                let Some(refusal) = &self.options.refusal else {
                    return self.fail(State::Mute, error);
                };
                Some(refusal(Refused::PartWay))
            }
            Err(error) => return self.fail_loudly(error),
        };
        if let Some(reply) = reply
            && self.state != State::Mute
            && let Err(error) = self.frames.encode(reply)
        {
            self.fail_loudly(error);
        }
    }

    /// True once there is nothing left to write.
    fn flush(&mut self, task: &mut task::Context<'_>) -> bool {
        let Poll::Ready(flushed) = self.frames.poll_flush(task) else { return false };
        if let Err(error) = flushed {
            self.fail(State::Mute, error.into());
        }
        if self.batch.take().is_some() || self.finished > 0 {
            self.cx.count_finished(std::mem::take(&mut self.finished));
        }
        true
    }

    fn expects_nothing(&self) -> bool {
        if self.state != State::Open || !self.cx.is_paused() {
            return self.state != State::Open;
        }
        let first_is_due = self.started == 0 && self.cx.raced_the_pause();
        self.cx.is_past_cutoff() || (self.frames.is_between_frames() && !first_is_due)
    }

    /// Counts and refuses the frames that came too late, and says goodbye.
    async fn take_leave(&mut self) -> Result<(), BoxError> {
        'input: for _ in 0..LAST_READS {
            // Lets the runtime hear of what has arrived.
            yield_now().await;
            let filled = poll_fn(|task| Poll::Ready(self.frames.poll_fill(task))).await;
            while let Some(frame) = self.frames.decode().transpose() {
                let Ok(frame) = frame else { break 'input };
                self.cx.count_returned(1);
                if let Some(refusal) = &self.options.refusal {
                    self.frames.encode(refusal(Refused::NeverRan(frame)))?;
                }
            }
            if !matches!(filled, Poll::Ready(Ok(true))) {
                break;
            }
        }
        if let Some(goodbye) = &self.options.goodbye {
            self.frames.encode(goodbye(()))?;
        }
        Ok(poll_fn(|task| self.frames.poll_flush(task)).await?)
    }

    /// For a fault on this side, which an operator should hear of.
    fn fail_loudly(&mut self, error: BoxError) {
        let (gate, peer) = (self.cx.gate_name(), self.cx.peer_addr());
        tracing::warn!(gate, ?peer, %error, "a frame got no reply; closing its connection");
        self.fail(State::Mute, error);
    }

    fn fail(&mut self, state: State, error: BoxError) {
        self.state = self.state.max(state);
        self.error.get_or_insert(error);
    }
}
