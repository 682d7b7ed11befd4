use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::Context;

pin_project! {
    /// A response body that keeps its request counted until the last byte is written.
    #[derive(Debug)]
    pub struct TrackedBody<B> {
        #[pin]
        body: Option<B>,
        // Until the body has ended.
        request: Option<Context>,
        // Until the body is dropped, which is after its trailers are on their way.
        ended: Option<Context>,
    }
}

/// A chunk can wait long for the caller's flow control after the body is gone.
pub(crate) struct Chunk {
    bytes: Bytes,
    _request: Context,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

type Polled<Data, Error> = Poll<Option<Result<Frame<Data>, Error>>>;

impl<B: Body> TrackedBody<B> {
    pub(crate) fn new(body: B, request: Context) -> Self {
        if body.is_end_stream() {
            request.connection().count_finished(1);
            return Self { body: Some(body), request: None, ended: Some(request) };
        }
        Self { body: Some(body), request: Some(request), ended: None }
    }

    fn poll_chunk(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Polled<Chunk, B::Error> {
        let this = self.project();
        let (Some(mut body), Some(request)) = (this.body.as_pin_mut(), &this.request) else {
            return Poll::Ready(None);
        };
        let frame = ready!(body.as_mut().poll_frame(task)?).map(|frame| {
            frame.map_data(|mut data| {
                let bytes = data.copy_to_bytes(data.remaining());
                Chunk { bytes, _request: request.clone() }
            })
        });
        if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
            request.connection().count_finished(1);
            *this.ended = this.request.take();
        }
        Poll::Ready(frame.map(Ok))
    }
}

/// An empty body that counts nothing.
impl<B> Default for TrackedBody<B> {
    fn default() -> Self {
        Self { body: None, request: None, ended: None }
    }
}

impl<B: Body> Body for TrackedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Polled<Bytes, B::Error> {
        self.poll_chunk(task).map_ok(|frame| frame.map_data(Bytes::from_owner))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}

pin_project! {
    /// The same body for hyper itself, which needs no `Bytes` to be allocated around a chunk.
    pub(crate) struct Chunks<B> {
        #[pin]
        body: TrackedBody<B>,
    }
}

impl<B> Chunks<B> {
    pub(crate) fn new(body: TrackedBody<B>) -> Self {
        Self { body }
    }
}

impl<B: Body> Body for Chunks<B> {
    type Data = Chunk;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Polled<Chunk, B::Error> {
        self.project().body.poll_chunk(task)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
