use std::{
    marker::PhantomData,
    pin::Pin,
    task::{self, Poll, ready},
};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{Context, NEVER_RAN};

pin_project! {
    /// A response body that keeps its request counted until the last byte is written.
    #[derive(Debug)]
    pub struct TrackedBody<B, Data = Bytes> {
        #[pin]
        body: Option<B>,
        // Until the body has ended.
        request: Option<Context>,
        // Until the body is dropped, which is after its trailers are on their way.
        ended: Option<Context>,
        data: PhantomData<fn() -> Data>,
    }
}

/// A chunk can wait long for the caller's flow control after the body is gone.
#[derive(Debug)]
pub struct Chunk {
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

/// For a layer, whose server wants `Bytes`. hyper itself takes a chunk without this allocation.
impl From<Chunk> for Bytes {
    fn from(chunk: Chunk) -> Self {
        Self::from_owner(chunk)
    }
}

impl<B: Body, Data> TrackedBody<B, Data> {
    pub(crate) fn new(body: B, request: Context) -> Self {
        if body.is_end_stream() {
            request.connection().count_finished(1);
            return Self {
                body: Some(body),
                request: None,
                ended: Some(request),
                data: PhantomData,
            };
        }
        Self { body: Some(body), request: Some(request), ended: None, data: PhantomData }
    }
}

/// An empty body that counts nothing.
impl<B, Data> Default for TrackedBody<B, Data> {
    fn default() -> Self {
        Self { body: None, request: None, ended: None, data: PhantomData }
    }
}

impl<B: Body, Data: Buf + From<Chunk>> Body for TrackedBody<B, Data> {
    type Data = Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Data>, B::Error>>> {
        let this = self.project();
        let (Some(mut body), Some(request)) = (this.body.as_pin_mut(), &this.request) else {
            return Poll::Ready(None);
        };
        let frame = ready!(body.as_mut().poll_frame(task)?).map(|mut frame| {
            if let Some(trailers) = frame.trailers_mut() {
                // As in the head: it can only have been relayed.
                trailers.remove(NEVER_RAN);
            }
            frame.map_data(|mut data| {
                let bytes = data.copy_to_bytes(data.remaining());
                Chunk { bytes, _request: request.clone() }.into()
            })
        });
        if frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream() {
            request.connection().count_finished(1);
            *this.ended = this.request.take();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}
