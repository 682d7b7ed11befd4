use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::{Request, Response, StatusCode};
use lameduck::{BoxError, HookOutput, Lameduck, SetupError, Tracker, catch_panic};
use lameduck_tcp::Listener;
use tokio::time::timeout;
use tower::Service;
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::Server;

const READINESS: &str = "/readyz";
const LIVENESS: &str = "/livez";

type Check = Arc<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// Readiness and liveness, as a tower service.
///
/// `/readyz` gives 200 from when every gate has started until the signal, as long as the
/// [checks](Self::check) pass, and otherwise 503. `/livez` always gives 200.
///
/// ```
/// use lameduck_http::{Listener, Probes};
/// # async fn ping_database() -> std::io::Result<()> { Ok(()) }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// Probes::new(duck.tracker())
///     .check("database", ping_database)
///     .serve(Listener::bind("127.0.0.1:0").await?)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Probes {
    tracker: Tracker,
    checks: Vec<(&'static str, Check)>,
    check_timeout: Duration,
}

impl Probes {
    /// Probes that follow `tracker`.
    pub fn new(tracker: Tracker) -> Self {
        Self { tracker, checks: Vec::new(), check_timeout: Duration::from_millis(900) }
    }

    /// Adds a condition for readiness. The checks run side by side for each probe. One that fails,
    /// panics or times out is named in the response; its error goes only to the log.
    pub fn check<F>(
        mut self,
        name: &'static str,
        check: impl FnOnce() -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: HookOutput> + Send,
    {
        let run = move || {
            let check = check.clone();
            catch_panic(async move { check().await.into_result() }).boxed()
        };
        self.checks.push((name, Arc::new(run)));
        self
    }

    /// How long a check may take. The default is 900 ms, inside Kubernetes' 1 s.
    pub fn check_timeout(self, check_timeout: Duration) -> Self {
        Self { check_timeout, ..self }
    }

    /// Serves the probes on a port of their own, from now until the runtime ends. They are not a
    /// gate, so they cause no notice and hold nothing.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as [`tokio::spawn`] does.
    pub fn serve(self, listener: impl Into<Listener>) -> Result<(), SetupError> {
        // A lifecycle that nothing stops, and whose "ready" would mislead in the log.
        let forever = Lameduck::embedded().build()?;
        forever.add("probes", Server::new(listener, self));
        tokio::spawn(forever.run().with_subscriber(NoSubscriber::new()));
        Ok(())
    }

    /// The two routes, to merge into a router. They go when that server's port closes, at the end
    /// of the notice, so prefer [`serve`](Self::serve) for liveness.
    #[cfg(feature = "axum")]
    pub fn router<State: Clone + Send + Sync + 'static>(self) -> axum::Router<State> {
        let route = axum::routing::get_service(self);
        axum::Router::new().route(READINESS, route.clone()).route(LIVENESS, route)
    }

    async fn why_not_ready(&self) -> Option<String> {
        let lifecycle = || match self.tracker.is_shutting_down() {
            true => Some("shutting down".to_owned()),
            false => (!self.tracker.is_ready()).then(|| "starting".to_owned()),
        };
        if let Some(reason) = lifecycle() {
            return Some(reason);
        }
        let checks = self.checks.iter().map(async |(name, check)| {
            let result = timeout(self.check_timeout, check()).await;
            let error = result.unwrap_or_else(|elapsed| Err(elapsed.into())).err()?;
            tracing::warn!(check = name, %error, "not ready");
            Some(*name)
        });
        let failed: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        // The signal may have come meanwhile.
        lifecycle()
            .or_else(|| (!failed.is_empty()).then(|| format!("failed: {}", failed.join(", "))))
    }
}

impl<B> Service<Request<B>> for Probes {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (probes, uri) = (self.clone(), request.uri().clone());
        Box::pin(async move {
            let (status, text) = match uri.path() {
                LIVENESS => (StatusCode::OK, "alive".to_owned()),
                READINESS => match probes.why_not_ready().await {
                    None => (StatusCode::OK, "ready".to_owned()),
                    Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
                },
                _ => (StatusCode::NOT_FOUND, format!("try {READINESS} or {LIVENESS}")),
            };
            let mut response = Response::new(text + "\n");
            *response.status_mut() = status;
            Ok(response)
        })
    }
}

impl fmt::Debug for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checks: Vec<_> = self.checks.iter().map(|(name, _)| name).collect();
        f.debug_struct("Probes").field("checks", &checks).finish_non_exhaustive()
    }
}
