//! The bytes between hyper and the socket: what they show, and the last word on them.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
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
    pub(crate) traffic: Arc<Traffic>,
}

/// Only the connection's task uses it. The atomics are there to make that task `Send`, without
/// a lock for each read and write.
#[derive(Default)]
pub(crate) struct Traffic {
    /// How much of the preface the input began with, until it turns out to be something else.
    preface_seen: AtomicUsize,
    is_http1: AtomicBool,
    /// Whether input has come that has led to no request and no output.
    unanswered: AtomicBool,
    /// Whether the rest of that input has been waited for, which only then is worth a timestamp.
    stalled: AtomicBool,
    stalled_at: Mutex<Option<Instant>>,
    write_blocked: AtomicBool,
    /// Once set, the socket is no longer read.
    farewell: OnceLock<Mutex<Bytes>>,
}

impl Traffic {
    pub(crate) fn is_http2(&self) -> bool {
        self.preface_seen.load(Relaxed) == HTTP2_PREFACE.len()
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.preface_seen.load(Relaxed) == 0 && !self.is_http1.load(Relaxed)
    }

    pub(crate) fn is_write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    /// While no request is in hand: when the head of the next began to arrive.
    pub(crate) fn head_began(&self) -> Option<Instant> {
        lock(&self.stalled_at).filter(|_| self.stalled.load(Relaxed) && !self.is_http2())
    }

    /// Makes hyper close the connection. `answer` is for an HTTP/1 request that has begun.
    pub(crate) fn say_farewell(&self, answer: fn() -> String) {
        self.farewell.get_or_init(|| {
            Mutex::new(match self.head_began() {
                Some(_) => answer().into(),
                None if self.is_http2() => SHUTDOWN_PONG.into(),
                None => Bytes::new(),
            })
        });
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.farewell.get().is_some()
    }

    /// The input so far is accounted for.
    pub(crate) fn note_answer(&self) {
        self.unanswered.store(false, Relaxed);
        self.stalled.store(false, Relaxed);
    }

    fn note_input(&self, input: &[u8]) {
        if input.is_empty() || self.is_http2() {
            return;
        }
        self.unanswered.store(true, Relaxed);
        if !self.is_http1.load(Relaxed) {
            let seen = self.preface_seen.load(Relaxed);
            let count = input.len().min(HTTP2_PREFACE.len() - seen);
            let is_http1 = !HTTP2_PREFACE[seen..].starts_with(&input[..count]);
            self.is_http1.store(is_http1, Relaxed);
            self.preface_seen.store(if is_http1 { 0 } else { seen + count }, Relaxed);
        }
    }

    fn note_wait(&self) {
        if self.unanswered.load(Relaxed) && !self.stalled.load(Relaxed) {
            self.stalled.store(true, Relaxed);
            *lock(&self.stalled_at) = Some(Instant::now());
        }
    }
}

impl Wire {
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.traffic.write_blocked.store(written.is_pending(), Relaxed);
        self.traffic.note_answer();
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
        let Some(farewell) = traffic.farewell.get() else {
            let before = buf.filled().len();
            let read = connection.poll_read(cx, buf);
            match read {
                Poll::Ready(_) => traffic.note_input(&buf.filled()[before..]),
                Poll::Pending => traffic.note_wait(),
            }
            return read;
        };

        let mut farewell = lock(farewell);
        if traffic.is_http2() {
            let count = farewell.len().min(buf.remaining());
            buf.put_slice(&farewell.split_to(count));
            // No waker is needed: h2 closes on its own now, or is dropped.
            return if count == 0 { Poll::Pending } else { Poll::Ready(Ok(())) };
        }
        while !farewell.is_empty() {
            match ready!(connection.as_mut().poll_write(cx, &farewell))? {
                0 => break,
                count => farewell.advance(count),
            }
        }
        // To hyper, this is the end of the input.
        connection.poll_flush(cx)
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
        self.traffic.write_blocked.store(flushed.is_pending(), Relaxed);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}
