//! A connection's buffers. Unlike `Framed`, they limit any codec's frames, and know whether one has
//! begun to arrive.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use lameduck::BoxError;
use tokio::io::AsyncWrite;
use tokio_util::{
    codec::{Decoder, Encoder},
    io::{poll_read_buf, poll_write_buf},
};

use crate::Connection;

const READ_SIZE: usize = 8 * 1024;
/// With this much unwritten, no more frames are started.
const WRITE_BACKLOG: usize = 64 * 1024;
/// A buffer that one large frame grew past this is not kept.
const KEPT_BUFFER: usize = 256 * 1024;

pub(super) struct Frames<C> {
    pub(super) connection: Connection,
    codec: C,
    max_frame_size: usize,
    input: BytesMut,
    /// What the codec has taken from `input` towards its next frame.
    taken: usize,
    /// Whether the codec has yet to turn down `input` as it stands.
    worth_decoding: bool,
    input_ended: bool,
    grown: bool,
    output: BytesMut,
    unflushed: bool,
}

impl<C: Decoder<Error: Into<BoxError>>> Frames<C> {
    pub(super) fn new(connection: Connection, codec: C, max_frame_size: usize) -> Self {
        Self {
            connection,
            codec,
            max_frame_size,
            input: BytesMut::new(),
            taken: 0,
            worth_decoding: false,
            input_ended: false,
            grown: false,
            output: BytesMut::new(),
            unflushed: false,
        }
    }

    /// The next frame that has been read already.
    #[inline]
    pub(super) fn decode(&mut self) -> Result<Option<C::Item>, BoxError> {
        if !self.worth_decoding {
            return Ok(None);
        }
        let before = self.input.len();
        let decoded = match self.input_ended {
            false => self.codec.decode(&mut self.input),
            true => self.codec.decode_eof(&mut self.input),
        };
        let frame = decoded.map_err(Into::into)?;
        self.taken += before.saturating_sub(self.input.len());
        self.worth_decoding = frame.is_some();
        let size = match frame {
            Some(_) => std::mem::take(&mut self.taken),
            None => self.taken + self.input.len(),
        };
        if size > self.max_frame_size {
            return Err(format!("a frame exceeds max_frame_size ({})", self.max_frame_size).into());
        }
        self.grown |= size > KEPT_BUFFER;
        Ok(frame)
    }

    /// Reads once. False if the input had ended already.
    pub(super) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.input_ended {
            return Poll::Ready(Ok(false));
        }
        if self.input.is_empty() && self.taken == 0 && std::mem::take(&mut self.grown) {
            self.input = BytesMut::new();
        }
        if self.input.capacity() - self.input.len() < READ_SIZE / 2 {
            self.input.reserve(READ_SIZE);
        }
        let count = ready!(poll_read_buf(Pin::new(&mut self.connection), cx, &mut self.input))?;
        self.input_ended = count == 0;
        self.worth_decoding = true;
        Poll::Ready(Ok(true))
    }

    pub(super) fn is_between_frames(&self) -> bool {
        self.taken == 0 && self.input.is_empty()
    }

    #[inline]
    pub(super) fn encode<Reply>(&mut self, reply: Reply) -> Result<(), BoxError>
    where
        C: Encoder<Reply, Error: Into<BoxError>>,
    {
        let before = self.output.len();
        self.unflushed = true;
        self.codec.encode(reply, &mut self.output).map_err(|error| {
            self.output.truncate(before);
            error.into()
        })
    }

    #[inline]
    pub(super) fn is_backlogged(&self) -> bool {
        self.output.len() >= WRITE_BACKLOG
    }

    /// After an error, the output is gone.
    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unflushed {
            return Poll::Ready(Ok(()));
        }
        let written = ready!(self.poll_write_all(cx));
        self.unflushed = false;
        if written.is_err() || self.output.try_reclaim(KEPT_BUFFER) {
            self.output = BytesMut::new();
        }
        Poll::Ready(written)
    }

    fn poll_write_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut self.connection), cx, &mut self.output))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Pin::new(&mut self.connection).poll_flush(cx)
    }
}
