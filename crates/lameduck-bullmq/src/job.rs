use std::{
    fmt,
    ops::Deref,
    sync::{Arc, Mutex},
};

use bullmq::Error;
use lameduck::lock;
use lameduck_consumer::{Message, Outcome};
use serde_json::Value;
use tokio::sync::oneshot;

/// What the official worker is told when a job ends.
pub(crate) type Answer = Result<Value, Error>;

/// The one answer that makes the official worker move a job back without spending an attempt.
pub(crate) const GIVE_BACK: Answer = Err(Error::RateLimited { delay_ms: 0 });

/// An active job. It dereferences to [`bullmq::Job`] for its id, name, data and the rest. Cloning it
/// is cheap, and its `Debug` leaves the data out.
#[derive(Clone)]
pub struct Job(Arc<Inner>);

struct Inner {
    job: bullmq::Job,
    ending: Mutex<Ending>,
}

#[derive(Default)]
struct Ending {
    answer: Option<oneshot::Sender<(Job, Answer)>>,
    return_value: Value,
    failure: Option<String>,
    /// The handler has taken the job out of the active list.
    moved: bool,
}

impl Job {
    pub(crate) fn new(job: bullmq::Job, answer: oneshot::Sender<(Self, Answer)>) -> Self {
        let ending = Mutex::new(Ending { answer: Some(answer), ..Ending::default() });
        Self(Arc::new(Inner { job, ending }))
    }

    /// The name that the producer gave it.
    // Without this, importing the engine's `Message` would hide `bullmq::Job::name`.
    pub fn name(&self) -> &str {
        self.0.job.name()
    }

    /// What the job completes with, for its parent and for whoever awaits it. The default is `null`.
    ///
    /// ```
    /// use lameduck_bullmq::{Context, Job, serde_json::json};
    ///
    /// async fn count(job: Job, _cx: Context) -> anyhow::Result<()> {
    ///     job.set_return_value(json!({ "letters": job.name().len() }));
    ///     Ok(())
    /// }
    /// ```
    pub fn set_return_value(&self, value: impl Into<Value>) {
        let value = value.into();
        lock(&self.0.ending).return_value = value;
    }

    /// Puts the job off until `timestamp`, in milliseconds since 1970, without spending an attempt.
    /// Return `Ok` afterwards.
    pub async fn move_to_delayed(&self, timestamp: u64) -> Result<(), Error> {
        self.0.job.move_to_delayed(timestamp).await?;
        lock(&self.0.ending).moved = true;
        Ok(())
    }

    /// Makes the job wait for its children, or for the one named, unless they are done. If this
    /// returns `true`, return `Ok`: the job comes again when they are.
    pub async fn move_to_waiting_children(&self, child_key: Option<&str>) -> Result<bool, Error> {
        let moved = self.0.job.move_to_waiting_children(child_key).await?;
        lock(&self.0.ending).moved |= moved;
        Ok(moved)
    }

    pub(crate) fn settle(&self, outcome: Outcome) {
        let Ending { answer, return_value, failure, moved } =
            std::mem::take(&mut *lock(&self.0.ending));
        let reason = |verdict: &str| failure.unwrap_or_else(|| format!("its handler {verdict}"));
        let ending = match outcome {
            _ if moved => Err(Error::Delayed),
            Outcome::Ack => Ok(return_value),
            Outcome::Requeue if self.has_attempt_limit() => {
                Err(Error::ProcessingError(reason("asked for another attempt")))
            }
            Outcome::DeadLetter => Err(Error::Unrecoverable(reason("gave it up"))),
            Outcome::Requeue | Outcome::GiveBack => GIVE_BACK,
        };
        if let Some(answer) = answer {
            // This fails only if the runtime is shutting down.
            let _ = answer.send((self.clone(), ending));
        }
    }
}

impl Deref for Job {
    type Target = bullmq::Job;

    fn deref(&self) -> &bullmq::Job {
        &self.0.job
    }
}

impl Message for Job {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }

    fn has_attempt_limit(&self) -> bool {
        // Node's `Queue` stores 0 when the producer said nothing.
        let has_attempts = self.opts().attempts.is_some_and(|attempts| attempts > 0);
        // A scheduler's next job is added only once this one has ended.
        has_attempts || self.is_discarded() || self.repeat_job_key().is_some()
    }

    fn note_failure(&self, reason: &str) {
        lock(&self.0.ending).failure = Some(reason.to_owned());
    }
}

struct Name<'a>(&'a bullmq::Job);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {:?} named {:?}", self.0.id(), self.0.name())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({})", Name(self))
    }
}
