use std::{error::Error, fmt, io};

use crate::error::chain;

/// The work was refused, or stopped at a checkpoint, because the process is shutting down.
///
/// It is not a failure: another instance can do the work. A message whose handler returns it goes
/// back to the broker as if it had never started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShuttingDown;

impl ShuttingDown {
    /// Whether `error` is a `ShuttingDown`, or wraps one at any depth.
    ///
    /// ```
    /// use lameduck::ShuttingDown;
    ///
    /// let error = anyhow::Error::new(std::io::Error::other(ShuttingDown)).context("exporting");
    /// assert!(ShuttingDown::is_in(error.as_ref()));
    /// ```
    pub fn is_in(error: &(dyn Error + 'static)) -> bool {
        chain(error).any(|cause| cause.is::<Marker>())
    }
}

impl fmt::Display for ShuttingDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("shutting down")
    }
}

impl Error for ShuttingDown {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&Marker)
    }
}

impl From<ShuttingDown> for io::Error {
    fn from(error: ShuttingDown) -> Self {
        Self::other(error)
    }
}

/// Transparent wrappers hide an error's type but forward its source, so the source identifies it.
#[derive(Debug, thiserror::Error)]
#[error("try another instance")]
struct Marker;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BoxError;

    #[derive(Debug, thiserror::Error)]
    enum AppError {
        #[error(transparent)]
        Transparent(ShuttingDown),
        #[error("while saving")]
        Sourced(#[source] io::Error),
        #[error(transparent)]
        Other(anyhow::Error),
    }

    #[test]
    fn is_recognised_however_it_was_wrapped() {
        let wrapped: [BoxError; 7] = [
            ShuttingDown.into(),
            anyhow::Error::new(ShuttingDown).into(),
            anyhow::Error::new(ShuttingDown).context("outer").into(),
            io::Error::other(ShuttingDown).into(),
            AppError::Transparent(ShuttingDown).into(),
            AppError::Sourced(ShuttingDown.into()).into(),
            AppError::Other(io::Error::from(ShuttingDown).into()).into(),
        ];
        for error in wrapped {
            assert!(ShuttingDown::is_in(&*error), "{error:?}");
        }
    }

    #[test]
    fn the_same_words_are_not_enough() {
        assert!(!ShuttingDown::is_in(&io::Error::other("shutting down")));
    }
}
