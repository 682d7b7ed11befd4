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
struct Chunk {
    bytes: Bytes,
    _request: Context,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<B: Body> TrackedBody<B> {
    pub(crate) fn new(body: B, request: Context) -> Self {
        if body.is_end_stream() {
            request.connection().count_finished(1);
            return Self { body: Some(body), request: None, ended: Some(request) };
        }
        Self { body: Some(body), request: Some(request), ended: None }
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

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let (Some(mut body), Some(request)) = (this.body.as_pin_mut(), &this.request) else {
            return Poll::Ready(None);
        };
        let frame = ready!(body.as_mut().poll_frame(task)?).map(|frame| {
            frame.map_data(|mut data| {
                let bytes = data.copy_to_bytes(data.remaining());
                Bytes::from_owner(Chunk { bytes, _request: request.clone() })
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
