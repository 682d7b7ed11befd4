use std::fmt;

use lameduck::{BoxError, GateContext, HookOutput, ShutdownGate};

use crate::{
    Connection, Listener, accept,
    ledger::{Ledger, Once},
};

/// A server for a protocol that keeps its own loop.
///
/// The loop should return once [`stopping`](crate::Context::stopping) has fired and it owes
/// nothing. One that does not is cut at the deadline, and named. An error or a panic costs only
/// its connection.
///
/// ```
/// use lameduck_tcp::{Connection, Listener, RawServer};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// async fn increment(mut connection: Connection) -> std::io::Result<()> {
///     let cx = connection.context().clone();
///     while let Some(byte) = cx.stopping().run_until_cancelled(connection.read_u8()).await {
///         let _ticket = cx.begin("an increment");
///         connection.write_u8(byte?.wrapping_add(1)).await?;
///     }
///     connection.shutdown().await
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// duck.add("counter", RawServer::new(Listener::bind("127.0.0.1:0").await?, increment));
/// # Ok(()) }
/// ```
#[must_use = "add it to a `Lameduck`"]
pub struct RawServer<H> {
    setup: Once<(Listener, H)>,
    ledger: Ledger,
}

impl<H> RawServer<H> {
    /// Runs `handler` for each connection, in a task of its own. It returns `()` or a `Result`.
    pub fn new<F>(listener: impl Into<Listener>, handler: H) -> Self
    where
        H: FnOnce(Connection) -> F + Clone + Send + 'static,
        F: Future<Output: HookOutput> + Send + 'static,
    {
        Self { setup: Once::new((listener.into(), handler)), ledger: Ledger::default() }
    }
}

impl<H, F> ShutdownGate for RawServer<H>
where
    H: FnOnce(Connection) -> F + Clone + Send + 'static,
    F: Future<Output: HookOutput> + Send + 'static,
{
    async fn start(&self, gate: GateContext) -> Result<(), BoxError> {
        let (listener, handler) = self.setup.take()?;
        let protocol = move |connection| async move { handler(connection).await.into_result() };
        accept::serve(&self.ledger, gate, listener, protocol)
    }

    crate::drained_by_ledger!();
}

impl<H> fmt::Debug for RawServer<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawServer").finish_non_exhaustive()
    }
}
