use std::{
    any::Any,
    fmt,
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    task::{self, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Context;

trait Io: AsyncRead + AsyncWrite + Any + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Any + Send + Unpin> Io for T {}

/// An accepted byte stream, after the listener's [handshake](crate::Listener::handshake).
///
/// It holds the drain wherever it is moved to. Flush and drop it to hang up: the close lingers, so
/// that unread input cannot reset what was written. After the deadline, reads and writes fail.
pub struct Connection {
    io: Box<dyn Io>,
    cx: Context,
    local: Option<SocketAddr>,
}

impl Connection {
    pub(crate) fn new(
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        cx: Context,
        local: Option<SocketAddr>,
    ) -> Self {
        Self { io: Box::new(io), cx, local }
    }

    /// The connection's view of the shutdown, and its peer.
    pub fn context(&self) -> &Context {
        &self.cx
    }

    /// The address that the caller reached. A Unix socket has none.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.local
    }

    /// What the last handshake returned, such as a `TlsStream<Connection>`, if it is a `T`.
    pub fn get_ref<T: Any>(&self) -> Option<&T> {
        (&*self.io as &dyn Any).downcast_ref()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(task, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(task, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(task, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(task)
    }

    fn poll_shutdown(
        mut self: Pin<&mut Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(task)
    }
}

#[cfg(feature = "tonic")]
impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = tonic::transport::server::TcpConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        Self::ConnectInfo { local_addr: self.local, remote_addr: self.cx.peer_addr() }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.cx).finish()
    }
}
