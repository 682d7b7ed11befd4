//! Reaching the server, and which failures are worth another try.

use std::time::Duration;

use lameduck_consumer::SourceError;
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, RedisError, RedisResult,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::time::timeout;

/// How long a silent server is waited for. The client's own 500 ms would give up on reads that the
/// server goes on with, and strand their entries.
const PATIENCE: Duration = Duration::from_secs(30);

/// A quiet connection would be closed as idle, and would never notice that its server has vanished.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(15);

/// A client, or why the URL gave none.
pub(crate) struct Server(Result<Client, String>);

impl Server {
    pub(crate) fn at(url: &str) -> Self {
        // The parser's errors do not quote the URL, which holds the password.
        Self(Client::open(url.trim()).map_err(|why| format!("the Redis URL is not valid: {why}")))
    }

    pub(crate) fn of(client: Client) -> Self {
        Self(Ok(client))
    }

    fn client(&self) -> Result<&Client, SourceError> {
        self.0.as_ref().map_err(|reason| SourceError::fatal(reason.clone()))
    }

    pub(crate) async fn connection(&self) -> Result<MultiplexedConnection, SourceError> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let dial = self.client()?.get_multiplexed_async_connection_with_config(&config);
        dial.await.map_err(classify)
    }

    pub(crate) async fn pubsub(&self) -> Result<PubSub, SourceError> {
        patiently(self.client()?.get_async_pubsub()).await
    }
}

/// For pub/sub connections, which have no timeouts of their own.
pub(crate) async fn patiently<T>(
    request: impl Future<Output = RedisResult<T>>,
) -> Result<T, SourceError> {
    let silent = |_| format!("Redis did not answer within {PATIENCE:?}");
    timeout(PATIENCE, request).await.map_err(silent)?.map_err(classify)
}

pub(crate) fn classify(error: RedisError) -> SourceError {
    const LASTING: [&str; 6] = ["NOAUTH", "WRONGPASS", "NOPERM", "NOGROUP", "WRONGTYPE", "MOVED"];
    let refused = |refusals: &[(_, redis::ServerError)]| {
        refusals.iter().any(|(_, refusal)| LASTING.contains(&refusal.code()))
    };
    let lasting = error.clone().into_server_errors().is_some_and(|all| refused(&all))
        || matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
        || error.detail().is_some_and(|detail| detail.contains("DB index is out of range"));
    if lasting { SourceError::fatal(error) } else { error.into() }
}
