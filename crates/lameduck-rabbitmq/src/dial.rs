//! Reaching the broker, and which failures are worth another try.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use lameduck_consumer::SourceError;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind, uri::AMQPUri};
use tokio::time::timeout;

/// A broker that accepts the socket and then says nothing would otherwise be waited for forever.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
/// A dead connection is left after two of these. The broker's own default makes that two minutes.
const HEARTBEAT_SECONDS: u16 = 15;

pub(crate) const REPLY_SUCCESS: u16 = 200;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;
const NOT_IMPLEMENTED: u16 = 540;

#[derive(Clone)]
pub(crate) enum Link {
    Dial(Dialer),
    /// The user's channel.
    Borrowed(Box<Channel>),
}

type Dialling = BoxFuture<'static, Result<Connection, SourceError>>;

#[derive(Clone)]
pub(crate) struct Dialer(Arc<dyn Fn() -> Dialling + Send + Sync>);

impl Dialer {
    pub(crate) fn url(url: &str) -> Self {
        // The parser's errors do not quote the URL, which holds the password.
        match url.parse::<AMQPUri>() {
            Ok(mut uri) => {
                uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
                Self::custom(move || {
                    Connection::connect_uri(uri.clone(), ConnectionProperties::default())
                })
            }
            Err(reason) => Self(Arc::new(move || {
                let error = SourceError::fatal(format!("the AMQP URL is not valid: {reason}"));
                std::future::ready(Err(error)).boxed()
            })),
        }
    }

    pub(crate) fn custom<F>(dial: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = lapin::Result<Connection>> + Send + 'static,
    {
        Self(Arc::new(move || dial().map_err(classify).boxed()))
    }

    pub(crate) async fn dial(&self) -> Result<Connection, SourceError> {
        let silent = |_| format!("RabbitMQ did not answer within {DIAL_TIMEOUT:?}");
        timeout(DIAL_TIMEOUT, self.0()).await.map_err(silent)?
    }
}

/// The reply code and text, if the broker refused something.
fn refusal(error: &lapin::Error) -> Option<(u16, &str)> {
    let ErrorKind::ProtocolError(refusal) = error.kind() else { return None };
    Some((refusal.get_id(), refusal.get_message().as_str()))
}

pub(crate) fn is_missing_queue(error: &lapin::Error) -> bool {
    matches!(refusal(error), Some((NOT_FOUND, text)) if text.contains("no queue"))
}

pub(crate) fn is_in_exclusive_use(error: &lapin::Error) -> bool {
    matches!(refusal(error), Some((ACCESS_REFUSED, text)) if text.contains("in exclusive use"))
}

/// For errors from dialling and subscribing.
pub(crate) fn classify(error: lapin::Error) -> SourceError {
    // RabbitMQ uses each of these codes for one passing condition too.
    let lasting = match refusal(&error) {
        Some((ACCESS_REFUSED, _)) => !is_in_exclusive_use(&error),
        Some((NOT_FOUND, _)) => is_missing_queue(&error),
        Some((NOT_ALLOWED, text)) => !text.contains("limit"),
        Some((code, _)) => matches!(code, RESOURCE_LOCKED | PRECONDITION_FAILED | NOT_IMPLEMENTED),
        None => match error.kind() {
            ErrorKind::IOError(io) => io.kind() == std::io::ErrorKind::Unsupported,
            kind => matches!(kind, ErrorKind::InvalidProtocolVersion(_)),
        },
    };
    if lasting { SourceError::fatal(error) } else { error.into() }
}
