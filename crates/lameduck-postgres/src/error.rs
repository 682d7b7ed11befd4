/// The most bytes in a key or a scope. Two of them fit in an index entry.
const LONGEST_KEY: usize = 1024;
const LOCK_TIMED_OUT: &str = "55P03";
const SERIALIZATION_FAILURE: &str = "40001";

/// Why the outbox or an idempotency key could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, key or setting was refused. Nothing was sent, so a transaction is still usable.
    #[error("{0}")]
    Invalid(String),
    /// The table is missing, is something else, or has a format that this release cannot use.
    #[error("{0}")]
    Format(String),
    /// The idempotency key was first used for a different request.
    #[error("the idempotency key was first used for a different request")]
    KeyReused,
    /// A result does not survive JSON, or the stored one has another type. The parser's message is
    /// left out, since it can quote the result.
    #[error("the idempotency key's result cannot be stored as JSON and read back as {0}")]
    Result(&'static str),
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

impl Error {
    /// Whether trying again cannot help.
    pub(crate) fn is_lasting(&self) -> bool {
        let Self::Database(error) = self else { return true };
        // Bad credentials, no such database, no such schema, and no such table or privilege.
        let lasting = |code: String| ["28", "3D", "3F", "42"].iter().any(|c| code.starts_with(c));
        matches!(error, sqlx::Error::Configuration(_) | sqlx::Error::PoolClosed)
            || sql_state(error).is_some_and(lasting)
    }

    /// Whether another transaction was in the way, so that a new one should try again. Above READ
    /// COMMITTED, only a new snapshot can see the one that was waited for.
    pub(crate) fn is_contention(&self) -> bool {
        let Self::Database(error) = self else { return false };
        matches!(sql_state(error).as_deref(), Some(LOCK_TIMED_OUT | SERIALIZATION_FAILURE))
    }
}

fn sql_state(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

pub(crate) fn check_text(what: &str, text: &str) -> Result<(), Error> {
    if text.contains('\0') {
        return Err(Error::Invalid(format!("{what} has a NUL, which PostgreSQL cannot store")));
    }
    Ok(())
}

pub(crate) fn check_length(what: &str, text: &str, most: usize) -> Result<(), Error> {
    let bytes = text.len();
    if !(1..=most).contains(&bytes) {
        return Err(Error::Invalid(format!("{what} has {bytes} bytes, but must have 1 to {most}")));
    }
    check_text(what, text)
}

pub(crate) fn check_key(what: &str, key: &str) -> Result<(), Error> {
    check_length(what, key, LONGEST_KEY)
}
