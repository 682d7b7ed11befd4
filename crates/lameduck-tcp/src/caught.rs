use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll},
};

use lameduck::BoxError;
use pin_project_lite::pin_project;

pin_project! {
    /// Work whose error or panic becomes a `BoxError`. `catch_panic` does the same in several
    /// layers, which cost more than a small frame does.
    pub(crate) struct Caught<F> {
        #[pin]
        pub(crate) work: F,
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for Caught<F> {
    type Output = Result<T, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let poll = AssertUnwindSafe(|| self.project().work.poll(task).map_err(Into::into));
        catch_unwind(poll).unwrap_or_else(|_| Poll::Ready(Err("the handler panicked".into())))
    }
}
