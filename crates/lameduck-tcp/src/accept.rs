//! The accept loop, and the life of one connection.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use lameduck::{BoxError, GateContext};
use socket2::{Domain, Type};
use tokio::{
    sync::Semaphore,
    task::coop::unconstrained,
    time::{Instant, sleep, timeout},
};

use crate::{
    Connection, Listener,
    caught::Caught,
    ledger::{Intake, Ledger},
    linger::hang_up,
    listener::{Accepted, BACKLOG, Handshake, Port},
    socket::Socket,
};

/// The wait after an error that would otherwise repeat at once.
const BACKOFF: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// Starts accepting. What `protocol` returns is kept until the connection has been dropped, which
/// is later if it was handed on.
pub fn serve<P, F, Kept>(
    ledger: &Ledger,
    gate: GateContext,
    listener: Listener,
    protocol: P,
) -> Result<(), BoxError>
where
    P: FnOnce(Connection) -> F + Clone + Send + 'static,
    F: Future<Output = Result<Kept, BoxError>> + Send + 'static,
    Kept: Send + 'static,
{
    let Listener { port, cutoff, max_connections, handshake, handshake_timeout } = listener;
    if max_connections == 0 {
        return Err("max_connections is 0, so nobody could connect".into());
    }
    ledger.start(gate, cutoff, async move |intake| {
        let mut door = Door {
            intake,
            places: Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))),
            handshake: handshake.map(|handshake| (handshake, handshake_timeout)),
            spare: spare_descriptor(),
            warned: None,
        };
        let stopping = door.intake.shared.stopping.clone();
        while let Some(accepted) = stopping.run_until_cancelled(door.next(&port)).await {
            door.let_in(accepted, protocol.clone());
        }

        // Closing the port would reset whoever is queued. A flood must not keep it open, though.
        door.spare = None;
        for _ in 0..4 * BACKLOG {
            match port.accept_queued() {
                Ok(accepted) => door.let_in(accepted, protocol.clone()),
                Err(error) if concerns_one_connection(&error) => {}
                Err(_) => break,
            }
        }
        Ok(())
    })
}

struct Door {
    intake: Intake,
    places: Arc<Semaphore>,
    handshake: Option<(Handshake, Duration)>,
    /// Given up when descriptors run out, so that a caller is turned away instead of left waiting.
    spare: Option<socket2::Socket>,
    warned: Option<Instant>,
}

impl Door {
    async fn next(&mut self, port: &Port) -> Accepted {
        loop {
            let error = match port.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if concerns_one_connection(&error) => continue,
                Err(error) => error,
            };
            self.warn(&error);

            self.spare = None;
            let retried = unconstrained(port.accept()).now_or_never();
            self.spare = spare_descriptor();
            match retried {
                Some(Ok(accepted)) if self.spare.is_some() => return accepted,
                Some(Ok(turned_away)) => {
                    drop(turned_away);
                    self.spare = spare_descriptor();
                }
                Some(Err(_)) => sleep(BACKOFF).await,
                None => {}
            }
        }
    }

    fn let_in<F, Kept>(
        &mut self,
        (stream, peer): Accepted,
        protocol: impl FnOnce(Connection) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<Kept, BoxError>> + Send + 'static,
        Kept: Send + 'static,
    {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            return self.warn(&"max_connections is reached");
        };
        let (cx, handshake) = (self.intake.admit(peer), self.handshake.clone());
        self.intake.pass.hold().into_task(async move {
            let _place = place;
            let local = Socket::prepare(&stream);
            let (socket, loan) = Socket::lend(stream);
            let connection = Connection::new(socket, cx.clone(), local);
            let work = async move { protocol(shake_hands(connection, handshake).await?).await };
            // Boxed, or each layer of `async` around it would double the task's size.
            let served = Box::pin(Caught { work });
            let kept = served.await.map_err(|error| {
                tracing::debug!(gate = cx.gate_name(), ?peer, %error, "a connection failed");
            });
            let returned = loan.returned().await;
            drop(kept);
            if let Some(used) = returned {
                hang_up(used, &cx).await;
            }
        });
    }

    fn warn(&mut self, reason: &dyn std::fmt::Display) {
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!(gate = self.intake.shared.gate.name(), "turning callers away: {reason}");
        }
    }
}

async fn shake_hands(
    connection: Connection,
    handshake: Option<(Handshake, Duration)>,
) -> Result<Connection, BoxError> {
    let Some((handshake, allowed)) = handshake else { return Ok(connection) };
    let cx = connection.context().clone();
    tokio::select! {
        biased;
        done = timeout(allowed, handshake(connection)) => done.map_err(|_| "the handshake timed out")?,
        () = cx.cutoff() => Err("the handshake outlasted the cutoff".into()),
    }
}

fn spare_descriptor() -> Option<socket2::Socket> {
    socket2::Socket::new(Domain::IPV4, Type::STREAM, None).ok()
}

fn concerns_one_connection(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted};
    matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted)
}
