//! The bytes between hyper and the socket: what they show, and the last word on them.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use lameduck::lock;
use lameduck_tcp::Connection;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The answer to the PING that h2 sends with its first GOAWAY. Only on getting it does h2 send the
/// second, which names the last stream served and so lets the caller retry any later one.
const SHUTDOWN_PONG: &[u8] = b"\0\0\x08\x06\x01\0\0\0\0\x0b\x7b\xa2\xf0\x8b\x9b\xfe\x54";

pub(crate) struct Wire {
    pub(crate) connection: Connection,
    pub(crate) traffic: Arc<Mutex<Traffic>>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// How much of the preface the input began with, until it turns out to be something else.
    preface_seen: usize,
    is_http1: bool,
    /// When input first came that nothing has been written since.
    unanswered_since: Option<Instant>,
    pub(crate) write_blocked: bool,
    /// Once set, the socket is no longer read.
    farewell: Option<Bytes>,
}

impl Traffic {
    pub(crate) fn is_http2(&self) -> bool {
        self.preface_seen == HTTP2_PREFACE.len()
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.preface_seen == 0 && !self.is_http1
    }

    /// While no request is in hand: when the head of the next began to arrive.
    pub(crate) fn head_began(&self) -> Option<Instant> {
        self.unanswered_since.filter(|_| !self.is_http2())
    }

    /// Makes hyper close the connection. `answer` is for an HTTP/1 request that has begun.
    pub(crate) fn say_farewell(&mut self, answer: fn() -> String) {
        self.farewell = Some(match self.head_began() {
            Some(_) => answer().into(),
            None if self.is_http2() => SHUTDOWN_PONG.into(),
            None => Bytes::new(),
        });
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.farewell.is_some()
    }

    fn note_input(&mut self, input: &[u8]) {
        if input.is_empty() || self.is_http2() {
            return;
        }
        self.unanswered_since.get_or_insert_with(Instant::now);
        if !self.is_http1 {
            let expected = &HTTP2_PREFACE[self.preface_seen..];
            let count = expected.len().min(input.len());
            self.is_http1 = expected[..count] != input[..count];
            self.preface_seen = if self.is_http1 { 0 } else { self.preface_seen + count };
        }
    }
}

impl Wire {
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut traffic = lock(&self.traffic);
        traffic.write_blocked = written.is_pending();
        traffic.unanswered_since = None;
        written
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { connection, traffic } = self.get_mut();
        let mut connection = Pin::new(connection);
        let mut traffic = lock(traffic);
        let is_http2 = traffic.is_http2();
        match &mut traffic.farewell {
            None => {
                let before = buf.filled().len();
                ready!(connection.poll_read(cx, buf))?;
                traffic.note_input(&buf.filled()[before..]);
            }
            // No waker is needed: h2 closes on its own now, or is dropped.
            Some(pong) if is_http2 && pong.is_empty() => return Poll::Pending,
            Some(pong) if is_http2 => {
                buf.put_slice(&pong.split_to(pong.len().min(buf.remaining())))
            }
            Some(answer) => {
                while !answer.is_empty() {
                    match ready!(connection.as_mut().poll_write(cx, answer))? {
                        0 => break,
                        count => answer.advance(count),
                    }
                }
                // To hyper, this is the end of the input.
                ready!(connection.poll_flush(cx))?;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = Pin::new(&mut this.connection).poll_write(cx, buf);
        this.note_write(written)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let written = Pin::new(&mut this.connection).poll_write_vectored(cx, bufs);
        this.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.connection.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // TLS takes a write at once, and blocks here.
        let flushed = Pin::new(&mut self.connection).poll_flush(cx);
        lock(&self.traffic).write_blocked = flushed.is_pending();
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}
