use std::sync::Arc;

use tokio::sync::Semaphore;

/// A task for each message, and at most so many at a time.
pub(super) struct Tasks(Arc<Semaphore>, u32);

impl Tasks {
    pub(super) fn new(concurrency: usize) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Semaphore::new(concurrency)), concurrency.try_into()?))
    }

    pub(super) async fn spawn(
        &self,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> anyhow::Result<()> {
        let permit = Arc::clone(&self.0).acquire_owned().await?;
        tokio::spawn(async move { (work.await, drop(permit)) });
        Ok(())
    }

    pub(super) async fn finish(self) -> anyhow::Result<()> {
        Ok(self.0.acquire_many(self.1).await.map(drop)?)
    }
}
