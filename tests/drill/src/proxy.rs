use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

/// A loopback TCP proxy that delays, freezes and cuts connections.
#[derive(Debug)]
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    faults: watch::Sender<Faults>,
    accepted: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Clone, Debug, Default)]
struct Faults {
    round_trip: Duration,
    frozen: bool,
    down: bool,
    cuts: u64,
    /// How often the other side's end was dropped without a word to this one.
    silenced_clients: u64,
    silenced_servers: u64,
    rewrite: Option<[Vec<u8>; 2]>,
}

impl Proxy {
    /// Forwards to `target`, a `host:port`, and adds `round_trip` of delay.
    pub async fn start(target: String, round_trip: Duration) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (faults, watched) = watch::channel(Faults { round_trip, ..Faults::default() });
        let (address, accepted) = (listener.local_addr()?, Arc::<AtomicUsize>::default());
        let counter = Arc::clone(&accepted);
        let task = tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await?;
                counter.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(connect(client, target.clone(), watched.clone()));
            }
        });
        Ok(Self { address, faults, accepted, _task: AbortOnDropHandle::new(task) })
    }

    /// Stands in front of the server in `url`. Also returns the URL that goes through it.
    pub async fn before(url: &str, round_trip: Duration) -> anyhow::Result<(Self, String)> {
        let mut url = Url::parse(url)?;
        let host = url.host_str().context("the broker's URL has no host")?;
        let port = url.port().context("the broker's URL must give its port")?;
        let proxy = Self::start(format!("{host}:{port}"), round_trip).await?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(proxy.address.port())).ok().context("the URL takes no port")?;
        Ok((proxy, url.into()))
    }

    /// Replaces some bytes with as many others in what the server sends, unless a read splits them.
    pub fn rewrite_replies(&self, old: Vec<u8>, new: Vec<u8>) {
        self.faults.send_modify(|faults| faults.rewrite = Some([old, new]));
    }

    /// Changes the delay.
    pub fn set_delay(&self, round_trip: Duration) {
        self.faults.send_modify(|faults| faults.round_trip = round_trip);
    }

    /// Leaves every connection half-open: the server sees it close, and the client hears nothing.
    pub fn silence_for_the_client(&self) {
        self.faults.send_modify(|faults| faults.silenced_clients += 1);
    }

    /// The same the other way round.
    pub fn silence_for_the_server(&self) {
        self.faults.send_modify(|faults| faults.silenced_servers += 1);
    }

    /// While frozen, connections stay open but nothing passes.
    pub fn freeze(&self, frozen: bool) {
        self.faults.send_modify(|faults| faults.frozen = frozen);
    }

    /// Drops every connection.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// While down, every connection is dropped, new ones too.
    pub fn set_down(&self, down: bool) {
        self.faults.send_modify(|faults| faults.down = down);
    }

    /// How many connections it has accepted.
    pub fn accepted(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }
}

async fn connect(
    mut client: TcpStream,
    target: String,
    faults: watch::Receiver<Faults>,
) -> std::io::Result<()> {
    let (mut watched, before) = (faults.clone(), faults.borrow().clone());
    if before.down {
        return Ok(());
    }
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let relay = async {
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let up = forward(from_client, to_server, faults.clone(), None);
        let down = forward(from_server, to_client, faults, before.rewrite.clone());
        let (up, down) = tokio::join!(up, down);
        up.and(down)
    };
    let breaks = |f: &Faults| (f.down, f.cuts, f.silenced_clients, f.silenced_servers);
    let now = tokio::select! {
        biased;
        now = watched.wait_for(|now| breaks(now) != breaks(&before)) => now.map(|now| now.clone()),
        relayed = relay => return relayed,
    };
    let left_open = match now {
        Ok(now) if now.silenced_clients != before.silenced_clients => [client, server],
        Ok(now) if now.silenced_servers != before.silenced_servers => [server, client],
        _ => return Ok(()),
    };
    let [_silent, closed] = left_open;
    drop(closed);
    while watched.changed().await.is_ok() {}
    Ok(())
}

/// Bytes that were read are delivered even if their sender is gone, as on a real wire.
async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut faults: watch::Receiver<Faults>,
    rewrite: Option<[Vec<u8>; 2]>,
) -> std::io::Result<()> {
    let (wire, mut arrivals) = mpsc::channel::<(Instant, Vec<u8>)>(256);
    let current = faults.clone();
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let due = Instant::now() + current.borrow().round_trip / 2;
            if wire.send((due, buffer[..length].to_vec())).await.is_err() {
                break;
            }
        }
    };
    let write = async move {
        while let Some((due, mut bytes)) = arrivals.recv().await {
            while let Some([old, new]) = &rewrite
                && let Some(at) = bytes.windows(old.len()).position(|window| window == old)
            {
                bytes[at..at + new.len()].copy_from_slice(new);
            }
            if due > Instant::now() {
                sleep_until(due).await;
            }
            drop(faults.wait_for(|faults| !faults.frozen).await);
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::join!(read, write).1
}
