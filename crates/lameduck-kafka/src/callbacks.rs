//! The user's `ClientContext` with its type erased, so that no public type is generic over it.

use std::{
    error::Error,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use lameduck::lock;
use rdkafka::{
    ClientContext,
    client::{DefaultClientContext, OAuthToken},
    config::RDKafkaLogLevel,
    error::KafkaError,
};

trait Erased: Send + Sync {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str);
    fn stats(&self, json: &[u8]);
    fn error(&self, error: KafkaError, reason: &str);
    fn token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>>;
}

impl<C: ClientContext> Erased for C {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        ClientContext::log(self, level, facility, message);
    }

    fn stats(&self, json: &[u8]) {
        self.stats_raw(json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        ClientContext::error(self, error, reason);
    }

    fn token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.generate_oauth_token(config)
    }
}

#[derive(Clone)]
pub(crate) struct UserContext(Arc<dyn Erased>);

impl UserContext {
    pub(crate) fn new(context: impl ClientContext + 'static) -> Self {
        Self(Arc::new(context))
    }
}

impl Default for UserContext {
    fn default() -> Self {
        Self::new(DefaultClientContext)
    }
}

/// The context of one client. `role` is the consumer's or the producer's own state.
pub(crate) struct Callbacks<Role> {
    pub(crate) role: Role,
    user: UserContext,
    served: AtomicUsize,
    last_reason: Mutex<String>,
}

impl<Role> Callbacks<Role> {
    pub(crate) fn new(role: Role, user: UserContext) -> Self {
        Self { role, user, served: 0.into(), last_reason: Mutex::default() }
    }

    pub(crate) fn note_served(&self) {
        self.served.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether a callback ran since the last call. A poll that ran one looks like an empty queue.
    pub(crate) fn served_any(&self) -> bool {
        self.served.swap(0, Ordering::Relaxed) > 0
    }

    /// librdkafka's words for the latest error. A poll returns only its code.
    pub(crate) fn last_reason(&self) -> String {
        lock(&self.last_reason).clone()
    }
}

impl<Role: Send + Sync> ClientContext for Callbacks<Role> {
    // librdkafka asks only if it is configured for tokens and has no source of its own.
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.note_served();
        self.user.0.log(level, facility, message);
    }

    fn stats_raw(&self, json: &[u8]) {
        self.note_served();
        self.user.0.stats(json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        reason.clone_into(&mut lock(&self.last_reason));
        self.user.0.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.note_served();
        self.user.0.token(config)
    }
}
