//! A request body that can be sent again, without waiting for a stream to end first.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use lameduck::lock;
use tonic::{Status, body::Body};

/// Dropping it stops the recording.
pub(crate) struct Recorder(Arc<Mutex<Tape>>);

struct Tape {
    source: Body,
    ended: bool,
    chunks: Vec<Bytes>,
    /// How many chunks the latest attempt has sent.
    position: usize,
    /// How many more bytes may be kept, for as long as all of them have been.
    room: Option<usize>,
    attempt: u32,
}

impl Recorder {
    pub(crate) fn new(source: Body, limit: usize) -> Self {
        let (ended, room) = (source.is_end_stream(), Some(limit));
        let tape = Tape { source, ended, chunks: Vec::new(), position: 0, room, attempt: 0 };
        Self(Arc::new(Mutex::new(tape)))
    }

    /// The body from its start, unless too much of it has gone by. Earlier ones stop.
    pub(crate) fn rewind(&self) -> Option<Body> {
        let mut tape = lock(&self.0);
        tape.room?;
        tape.attempt += 1;
        tape.position = 0;
        let replay = Replay { tape: Arc::clone(&self.0), attempt: tape.attempt };
        drop(tape);
        Some(Body::new(replay))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        lock(&self.0).room = None;
    }
}

struct Replay {
    tape: Arc<Mutex<Tape>>,
    attempt: u32,
}

impl http_body::Body for Replay {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let tape = &mut *lock(&self.tape);
        if tape.attempt != self.attempt {
            return Poll::Ready(Some(Err(Status::cancelled("the call was sent again"))));
        }
        if let Some(chunk) = tape.chunks.get(tape.position) {
            tape.position += 1;
            return Poll::Ready(Some(Ok(Frame::data(chunk.clone()))));
        }
        if tape.room.is_none() {
            tape.chunks = Vec::new();
        }
        if tape.ended {
            return Poll::Ready(None);
        }

        let frame = ready!(Pin::new(&mut tape.source).poll_frame(cx));
        match frame.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            None => tape.ended = true,
            Some(Some(chunk)) => {
                tape.room = tape.room.and_then(|room| room.checked_sub(chunk.len()));
                if tape.room.is_some() {
                    tape.chunks.push(chunk.clone());
                    tape.position += 1;
                }
            }
            // An error or trailers cannot be repeated.
            Some(None) => tape.room = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let tape = lock(&self.tape);
        let source_ended = tape.ended || tape.source.is_end_stream();
        tape.attempt == self.attempt && tape.position >= tape.chunks.len() && source_ended
    }
}
