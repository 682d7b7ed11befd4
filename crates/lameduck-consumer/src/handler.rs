use futures_util::FutureExt;
use lameduck::BoxError;

use crate::Context;

/// An async function or closure, with its result's types erased.
pub(crate) trait Handler<Input, S>: Clone + Send + 'static {
    fn call(
        self,
        input: Input,
        cx: Context<S>,
    ) -> impl Future<Output = Result<Verdict, BoxError>> + Send;
}

impl<F, Input, S, Running, T, E> Handler<Input, S> for F
where
    F: FnOnce(Input, Context<S>) -> Running + Clone + Send + 'static,
    Running: Future<Output = Result<T, E>> + Send,
    T: Into<Verdict>,
    E: Into<BoxError>,
{
    fn call(
        self,
        input: Input,
        cx: Context<S>,
    ) -> impl Future<Output = Result<Verdict, BoxError>> + Send {
        self(input, cx).map(|result| result.map(Into::into).map_err(Into::into))
    }
}

/// A handler's decision about a message.
///
/// ```
/// use lameduck_consumer::Verdict;
///
/// fn judge(body: &[u8]) -> Verdict {
///     // No retry will make this text.
///     if str::from_utf8(body).is_ok() { Verdict::Ack } else { Verdict::DeadLetter }
/// }
/// assert_eq!(judge(b"\xff"), Verdict::DeadLetter);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is done. `Ok(())` means this.
    Ack,
    /// The broker should deliver it again, which may count towards a delivery limit. Where the
    /// broker cannot, it is retried in place.
    Requeue,
    /// It will never succeed. It goes to the source's dead letters, or is discarded if there are
    /// none.
    DeadLetter,
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::Ack
    }
}
