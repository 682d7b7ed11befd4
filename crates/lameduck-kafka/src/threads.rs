//! librdkafka's blocking calls can last for minutes. They get threads of their own, because a
//! runtime waits for `spawn_blocking` work when it shuts down.

use std::{io, ops::Deref, sync::Arc, thread};

use tokio::sync::oneshot;

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("lameduck-kafka".into()).spawn(work).map(drop)
}

/// Dropping the future does not stop `work`.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (done, result) = oneshot::channel();
    spawn(move || drop(done.send(work())))?;
    result.await.map_err(|_| io::Error::other("a call to librdkafka panicked"))
}

/// A client whose destructor blocks, and so runs on another thread.
pub(crate) struct DropsElsewhere<T: Send + Sync + 'static> {
    client: Option<Arc<T>>,
    farewell: fn(&T),
}

impl<T: Send + Sync + 'static> DropsElsewhere<T> {
    pub(crate) fn new(client: T, farewell: fn(&T)) -> Self {
        Self { client: Some(Arc::new(client)), farewell }
    }
}

impl<T: Send + Sync + 'static> Deref for DropsElsewhere<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.client.as_ref().expect("only `drop` takes the client")
    }
}

impl<T: Send + Sync + 'static> Drop for DropsElsewhere<T> {
    fn drop(&mut self) {
        let (client, farewell) = (self.client.take(), self.farewell);
        // If no thread can be had, the client is dropped here after all.
        let _ = spawn(move || client.into_iter().for_each(|client| farewell(&client)));
    }
}
