//! A future that shares a task with a busy connection, and costs it next to nothing.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

struct Bell {
    rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

/// Polls `future` only when it has asked to be. Tokens and timers take a lock for each poll.
pub async fn alarm<F: Future>(future: F) -> F::Output {
    let (mut future, mut current) = (pin!(future), None::<Arc<Bell>>);
    poll_fn(|task| {
        let bell = match &current {
            Some(bell) if bell.task.will_wake(task.waker()) => bell,
            _ => current.insert(Arc::new(Bell { rung: true.into(), task: task.waker().clone() })),
        };
        // A ring that this load misses wakes the task again.
        if !(bell.rung.load(Ordering::Relaxed) && bell.rung.swap(false, Ordering::Acquire)) {
            return Poll::Pending;
        }
        future.as_mut().poll(&mut Context::from_waker(&Arc::clone(bell).into()))
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn is_polled_once_to_register_and_once_when_woken() {
        let ((ring, mut rung), polls) = (tokio::sync::oneshot::channel(), Cell::new(0));
        let counted = poll_fn(|task| {
            polls.set(polls.get() + 1);
            rung.poll_unpin(task)
        });
        let busy = async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            ring.send(7).unwrap();
        };
        assert_eq!((tokio::join!(alarm(counted), busy).0, polls.get()), (Ok(7), 2));
    }
}
