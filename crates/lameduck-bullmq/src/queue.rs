use std::fmt;

use bullmq::{Error, WorkerOptions, options::RedisConnectionOptions};
use lameduck_consumer::{Feed, Source, SourceError};
use redis::{AsyncConnectionConfig, ErrorKind};

use crate::{Job, outage::WORKER_TIMEOUT, session::Shift};

/// The official worker sleeps this long after a failed fetch, and cannot be stopped meanwhile.
const LONGEST_FETCH_RETRY_MS: u64 = 100;

/// A BullMQ queue, and how to reach it. Give it to [`Consumer::new`](crate::Consumer::new).
///
/// A lost connection is redialled. Wrong credentials, a malformed URL or a bad name fail the gate
/// when it starts.
#[must_use]
pub struct Queue {
    name: String,
    options: WorkerOptions,
}

impl Queue {
    /// The queue `name` under BullMQ's default prefix, with BullMQ's default options.
    pub fn connect(url: impl AsRef<str>, name: impl Into<String>) -> Self {
        let url = url.as_ref().trim().to_owned();
        let connection = RedisConnectionOptions { url, ..Default::default() };
        Self::connect_with(WorkerOptions { connection, ..Default::default() }, name)
    }

    /// Like [`connect`](Self::connect), with the official worker's options: the place for a prefix,
    /// TLS, a cluster, a rate limit or the lock's duration.
    ///
    /// The [`Consumer`](crate::Consumer) sets the concurrency, so one set here is refused, as is
    /// `skip_lock_renewal`. `autorun` is ignored, and `run_retry_delay` is at most 100 ms.
    ///
    /// ```
    /// use lameduck_bullmq::{Queue, bullmq::WorkerOptions};
    ///
    /// let options = WorkerOptions { prefix: "shop".into(), ..Default::default() };
    /// let emails = Queue::connect_with(options, "emails");
    /// ```
    pub fn connect_with(options: WorkerOptions, name: impl Into<String>) -> Self {
        Self { name: name.into(), options }
    }

    fn checked_options(&self, window: usize) -> Result<WorkerOptions, SourceError> {
        let options = &self.options;
        let problem = if options.concurrency != WorkerOptions::default().concurrency {
            "set the concurrency on the Consumer, not in WorkerOptions"
        } else if options.skip_lock_renewal {
            "skip_lock_renewal would let a job stall while it drains"
        } else if options.effective_lock_renew_time() >= options.lock_duration {
            "lock_renew_time must be shorter than lock_duration"
        } else {
            let run_retry_delay = options.run_retry_delay.min(LONGEST_FETCH_RETRY_MS);
            let (concurrency, autorun) = (window, false);
            return Ok(WorkerOptions { concurrency, autorun, run_retry_delay, ..options.clone() });
        };
        Err(SourceError::fatal(problem))
    }
}

impl Source for Queue {
    type Message = Job;
    type Session = Shift;

    async fn open(&mut self, feed: Feed<Job>) -> Result<Shift, SourceError> {
        // A fetched job is active: it counts against the queue's limits, and no peer can run it.
        let window = feed.prefetch().unwrap_or(feed.capacity());
        let options = self.checked_options(window)?;
        knock(&options.connection).await.map_err(classify)?;
        Shift::connect(&self.name, options, feed).await.map_err(classify)
    }
}

/// The official worker retries a wrong password for half a minute, in silence. One plain connection
/// gets the answer at once.
async fn knock(options: &RedisConnectionOptions) -> Result<(), Error> {
    if options.cluster_nodes.is_empty() {
        let client = client_for(options)?;
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(WORKER_TIMEOUT))
            .set_response_timeout(Some(WORKER_TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        match redis::cmd("PING").exec_async(&mut connection).await {
            // The worker never pings.
            Err(error) if error.code() == Some("NOPERM") => {}
            answer => answer?,
        }
    }
    Ok(())
}

fn client_for(options: &RedisConnectionOptions) -> redis::RedisResult<redis::Client> {
    let url = options.effective_url();
    let Some(certs) = options.tls_certs.clone() else { return redis::Client::open(url) };
    let identity = certs.client_cert.zip(certs.client_key);
    let client_tls = identity
        .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
    let certificates = redis::TlsCertificates { client_tls, root_cert: certs.root_cert };
    redis::Client::build_with_tls(url, certificates)
}

fn classify(error: Error) -> SourceError {
    let lasting = match &error {
        Error::Redis(error) => {
            matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
                || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
        }
        error => matches!(error, Error::InvalidConfig(_)),
    };
    if lasting { SourceError::fatal(error) } else { error.into() }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).finish_non_exhaustive()
    }
}
