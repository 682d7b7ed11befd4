//! A socket on loan. Wherever it ends up, dropping it sends it back to be closed with care.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::oneshot,
    time::Instant,
};
use tokio_util::either::Either;

#[cfg(unix)]
pub(crate) type Stream = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
pub(crate) type Stream = Either<TcpStream, TcpStream>;

/// Less than this fits in any peer's receive window.
const BULK: usize = 16 * 1024;
/// Up to this, copying into one buffer costs less than the kernel's vectored write.
const GATHERED: usize = 1024;
/// Finds the callers that vanished, which would otherwise keep their places forever.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(crate) struct Socket {
    /// There until the drop.
    lent: Option<(Used, oneshot::Sender<Used>)>,
    cut: Arc<Cut>,
    /// A copy of what `cut.reader` has, since registering it again is not free.
    reader: Option<Waker>,
    owes_fin: bool,
}

/// A stream, and what closing it has to know.
pub(crate) struct Used {
    pub(crate) stream: Stream,
    pub(crate) input_ended: bool,
    pub(crate) last_bulk_write: Option<Instant>,
    written: usize,
}

impl Used {
    pub(crate) fn may_have_unsent(&self) -> bool {
        self.written >= BULK
    }
}

/// Dropping it, as the deadline does, cuts the socket off from whoever has it.
pub(crate) struct Loan {
    back: oneshot::Receiver<Used>,
    cut: Arc<Cut>,
}

#[derive(Default)]
struct Cut {
    done: AtomicBool,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

impl Loan {
    pub(crate) async fn returned(mut self) -> Option<Used> {
        (&mut self.back).await.ok()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Relaxed: the wakers order this with a task that is about to wait.
        self.cut.done.store(true, Ordering::Relaxed);
        self.cut.reader.wake();
        self.cut.writer.wake();
    }
}

impl Socket {
    /// Sets a TCP stream's options, and returns its local address.
    pub(crate) fn prepare(stream: &Stream) -> Option<SocketAddr> {
        let Either::Left(stream) = stream else { return None };
        // These fail only on a dead socket, which the first read will show.
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE);
        stream.local_addr().ok()
    }

    pub(crate) fn lend(stream: Stream) -> (Self, Loan) {
        let (give_back, back) = oneshot::channel();
        let used = Used { stream, input_ended: false, last_bulk_write: None, written: 0 };
        let cut = Arc::<Cut>::default();
        let socket = Self {
            lent: Some((used, give_back)),
            cut: Arc::clone(&cut),
            reader: None,
            owes_fin: false,
        };
        (socket, Loan { back, cut })
    }

    fn used(&mut self) -> io::Result<&mut Used> {
        match &mut self.lent {
            Some((used, _)) if !self.cut.done.load(Ordering::Relaxed) => Ok(used),
            _ => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the drain deadline passed")),
        }
    }

    fn write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let used = self.used()?;
        let Poll::Ready(count) = write(Pin::new(&mut used.stream), cx)? else {
            self.cut.writer.register(cx.waker());
            return self.used().map_or_else(|cut| Poll::Ready(Err(cut)), |_| Poll::Pending);
        };
        used.written = used.written.saturating_add(count);
        if count >= BULK {
            used.last_bulk_write = Some(Instant::now());
        }
        Poll::Ready(Ok(count))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((used, give_back)) = self.lent.take() {
            let _ = give_back.send(used);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.owes_fin) {
            ready!(Pin::new(&mut self.used()?.stream).poll_shutdown(cx))?;
        }
        let (used, room) = (self.used()?, buf.remaining());
        let Poll::Ready(read) = Pin::new(&mut used.stream).poll_read(cx, buf) else {
            if !self.reader.as_ref().is_some_and(|reader| reader.will_wake(cx.waker())) {
                self.reader = Some(cx.waker().clone());
                self.cut.reader.register(cx.waker());
            }
            return self.used().map_or_else(|cut| Poll::Ready(Err(cut)), |_| Poll::Pending);
        };
        used.input_ended |= read.is_err() || (room > 0 && buf.remaining() == room);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = bufs {
            return self.poll_write(cx, only);
        }
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() > GATHERED {
            return self.write_with(cx, |stream, cx| stream.poll_write_vectored(cx, bufs));
        }
        let mut gathered = [0; GATHERED];
        let length = io::Write::write_vectored(&mut &mut gathered[..], bufs)?;
        self.poll_write(cx, &gathered[..length])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let used = self.used()?;
        if !used.may_have_unsent() {
            return Pin::new(&mut used.stream).poll_shutdown(cx);
        }
        // After a FIN the kernel no longer tells when the rest has left, so it waits for the drop.
        // A protocol that half-closes reads next, and sends it that way.
        (self.owes_fin, self.reader) = (true, None);
        self.cut.reader.wake();
        Poll::Ready(Ok(()))
    }
}
