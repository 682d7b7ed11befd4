//! Keeps an upgraded request counted until it closes.
//!
//! hyper drops the response at the upgrade, so the request is left with the task that made it. An
//! HTTP/1 connection's task keeps it until the socket is dropped. An HTTP/2 stream's task spawns
//! another to carry the tunnel, which inherits it.

use std::{cell::Cell, future::poll_fn};

use futures_util::future::BoxFuture;
use lameduck::BoxError;

use crate::Context;

tokio::task_local! {
    static UPGRADED: Cell<Option<Context>>;
}

pub(crate) fn keep_counting(request: Context) {
    // The tasks of a hosted server have no such place.
    let _ = UPGRADED.try_with(|upgraded| upgraded.set(Some(request)));
}

/// Runs a connection, and returns the request that upgraded it, if any.
pub(crate) fn watch(
    mut connection: BoxFuture<'static, Result<(), BoxError>>,
) -> impl Future<Output = Result<Option<Context>, BoxError>> {
    let served =
        poll_fn(move |task| connection.as_mut().poll(task).map_ok(|()| UPGRADED.with(Cell::take)));
    UPGRADED.scope(Cell::new(None), served)
}

/// Spawns HTTP/2 streams on Tokio.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Executor;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        let inherited = UPGRADED.try_with(Cell::take).ok().flatten();
        tokio::spawn(UPGRADED.scope(Cell::new(inherited), stream));
    }
}
