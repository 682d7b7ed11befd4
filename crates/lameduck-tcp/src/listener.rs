use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use lameduck::BoxError;
use socket2::SockRef;
#[cfg(unix)]
use tokio::net::UnixListener;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, ToSocketAddrs},
};
#[cfg(unix)]
use tokio_util::either::Either;

use crate::{Connection, ledger::DEFAULT_CUTOFF, socket::Stream};

/// Room for the callers that a stopping peer sends over all at once.
pub(crate) const BACKLOG: i32 = 4096;

pub(crate) type Handshake =
    Arc<dyn Fn(Connection) -> BoxFuture<'static, Result<Connection, BoxError>> + Send + Sync>;

/// A listening socket, and the settings that every protocol shares.
///
/// Servers also take Tokio's own `TcpListener` or `UnixListener`, with the defaults.
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let listener = lameduck_tcp::Listener::bind("127.0.0.1:0").await?.max_connections(500);
/// assert!(listener.local_addr().is_some());
/// # Ok(()) }
/// ```
#[must_use]
pub struct Listener {
    pub(crate) port: Port,
    pub(crate) cutoff: Duration,
    pub(crate) max_connections: usize,
    pub(crate) handshake: Option<Handshake>,
    pub(crate) handshake_timeout: Duration,
}

impl Listener {
    /// Listens on a TCP address, with a longer backlog than Tokio's. An error names the address.
    ///
    /// ```
    /// # use lameduck_tcp::Listener;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let first = Listener::bind("127.0.0.1:0").await?;
    /// let taken = first.local_addr().unwrap();
    /// let error = Listener::bind(taken).await.unwrap_err();
    /// assert_eq!(error.kind(), std::io::ErrorKind::AddrInUse);
    /// assert!(error.to_string().contains(&taken.to_string()));
    /// # Ok(()) }
    /// ```
    pub async fn bind(address: impl ToSocketAddrs + fmt::Debug) -> io::Result<Self> {
        let listener = TcpListener::bind(&address).await.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address:?}: {error}"))
        })?;
        SockRef::from(&listener).listen(BACKLOG)?;
        Ok(listener.into())
    }

    fn new(port: Port) -> Self {
        Self {
            port,
            cutoff: DEFAULT_CUTOFF,
            max_connections: 100_000,
            handshake: None,
            handshake_timeout: Duration::from_secs(10),
        }
    }

    /// The address that it listens on. A Unix socket has none.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match &self.port {
            Port::Tcp(listener) => listener.local_addr().ok(),
            #[cfg(unix)]
            Port::Unix(_) => None,
        }
    }

    /// How long after the pause a request that raced it is still served. Later ones are refused.
    /// The default is 300 ms; keep it above your callers' round trip. It is shortened to half of the
    /// time between the pause and the deadline, if that is less.
    pub fn cutoff(self, cutoff: Duration) -> Self {
        Self { cutoff, ..self }
    }

    /// How many connections may be open. One more is closed at once. The default is 100,000.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Wraps each connection before it is served: the place for a TLS acceptor, as in
    /// `listener.handshake(move |connection| acceptor.accept(connection))`.
    ///
    /// It runs in the connection's own task, and an error costs only that connection. A second
    /// handshake runs inside the first. [`Connection::get_ref`] gives the wrapper back.
    pub fn handshake<F, Io, E>(
        mut self,
        handshake: impl FnOnce(Connection) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Io, E>> + Send,
        Io: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        E: Into<BoxError>,
    {
        let earlier = self.handshake.take();
        self.handshake = Some(Arc::new(move |mut connection| {
            let (earlier, handshake) = (earlier.clone(), handshake.clone());
            async move {
                if let Some(earlier) = earlier {
                    connection = earlier(connection).await?;
                }
                let (cx, local) = (connection.context().clone(), connection.local_addr());
                let wrapped = handshake(connection).await.map_err(Into::into)?;
                Ok(Connection::new(wrapped, cx, local))
            }
            .boxed()
        }));
        self
    }

    /// How long the [handshake](Self::handshake) may take. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self::new(Port::Tcp(listener))
    }
}

#[cfg(unix)]
impl From<UnixListener> for Listener {
    fn from(listener: UnixListener) -> Self {
        Self::new(Port::Unix(listener))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.port).finish()
    }
}

#[derive(Debug)]
pub(crate) enum Port {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(UnixListener),
}

pub(crate) type Accepted = (Stream, Option<SocketAddr>);

impl Port {
    pub(crate) async fn accept(&self) -> io::Result<Accepted> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                Ok((Stream::Left(stream), Some(peer)))
            }
            #[cfg(unix)]
            Self::Unix(listener) => Ok((Either::Right(listener.accept().await?.0), None)),
        }
    }

    /// Asks the kernel, since Tokio may not have heard of the newest connections yet.
    pub(crate) fn accept_queued(&self) -> io::Result<Accepted> {
        let accept = |listener: SockRef<'_>| {
            let (socket, peer) = listener.accept()?;
            socket.set_nonblocking(true).map(|()| (socket, peer.as_socket()))
        };
        match self {
            Self::Tcp(listener) => {
                let (socket, peer) = accept(listener.into())?;
                Ok((Stream::Left(TcpStream::from_std(socket.into())?), peer))
            }
            #[cfg(unix)]
            Self::Unix(listener) => {
                let (socket, _) = accept(listener.into())?;
                Ok((Either::Right(tokio::net::UnixStream::from_std(socket.into())?), None))
            }
        }
    }
}
