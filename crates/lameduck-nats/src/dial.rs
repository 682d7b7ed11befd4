//! Reaching the server, and which failures are worth another try.

use std::time::Duration;

use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError,
};
use lameduck_consumer::SourceError;
use percent_encoding::percent_decode_str;
use tokio::sync::broadcast;

use crate::link::Link;

/// The client drops messages uncounted when its buffer is full, so the engine's limit must be the
/// one that is reached. The buffer takes memory only for what it holds.
const SUBSCRIPTION_CAPACITY: usize = 1 << 24;
const REFUSALS_KEPT: usize = 64;
/// The client redials after two unanswered pings. Its own interval makes that three minutes.
const PING_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn default_options() -> ConnectOptions {
    ConnectOptions::new().ping_interval(PING_INTERVAL)
}

pub(crate) enum Server {
    Dial {
        options: Box<ConnectOptions>,
        urls: String,
    },
    /// The user's client.
    Borrowed(Box<Client>),
}

impl Server {
    pub(crate) fn at(urls: &str, options: ConnectOptions) -> Self {
        Self::Dial { options: Box::new(options), urls: urls.to_owned() }
    }

    pub(crate) async fn link(&self, gate: &str) -> Result<Link, SourceError> {
        let refusals = broadcast::Sender::new(REFUSALS_KEPT);
        let (options, urls) = match self {
            Self::Borrowed(client) => return Ok(Link::new(Client::clone(client), refusals, true)),
            Self::Dial { options, urls } => (ConnectOptions::clone(options), urls),
        };
        let (servers, options) = take_credentials(urls, options)?;
        let (refused, gate) = (refusals.clone(), gate.to_owned());
        let options = options.subscription_capacity(SUBSCRIPTION_CAPACITY);
        let options = options.event_callback(move |event| {
            match event {
                Event::ServerError(ServerError::Other(text))
                    if text.starts_with("Permissions Violation") =>
                {
                    let _ = refused.send(text);
                }
                Event::Disconnected => tracing::warn!(gate, "no connection"),
                _ => {}
            }
            async {}
        });
        Ok(Link::new(options.connect(servers).await.map_err(classify)?, refusals, false))
    }
}

/// async-nats ignores the credentials in a URL, and logs the URL.
fn take_credentials(
    urls: &str,
    mut options: ConnectOptions,
) -> Result<(Vec<ServerAddr>, ConnectOptions), SourceError> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut servers = Vec::new();
    for url in urls.split(',') {
        // The parser's errors do not quote the URL.
        let server: ServerAddr = url.trim().parse().map_err(SourceError::fatal)?;
        if server.host().is_empty() {
            return Err(SourceError::fatal("NATS server URL is invalid: it has no host"));
        }
        options = match (server.username(), server.password()) {
            (Some(user), Some(secret)) => options.user_and_password(decode(user), decode(secret)),
            (Some(token), None) => options.token(decode(token)),
            (None, _) => options,
        };
        let mut url = server.into_inner();
        // Neither fails on a URL with a host.
        let _ = (url.set_username(""), url.set_password(None));
        servers.push(ServerAddr::from_url(url).map_err(SourceError::fatal)?);
    }
    Ok((servers, options))
}

fn classify(error: ConnectError) -> SourceError {
    use ConnectErrorKind::*;
    match error.kind() {
        ServerParse | Authentication | AuthorizationViolation | Tls | Configuration => {
            SourceError::fatal(error)
        }
        Dns | TimedOut | Io | MaxReconnects => error.into(),
    }
}
