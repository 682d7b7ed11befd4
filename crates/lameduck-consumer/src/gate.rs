use std::{
    fmt,
    sync::{Arc, Mutex},
};

use lameduck::{BoxError, GateContext, Pass, ShutdownGate, Summary, lock};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Source,
    book::{Book, Phase},
    driver::drive,
    engine::Engine,
};

/// Starts whatever takes the jobs: workers, or the user's stream.
pub(crate) type Staff<M> =
    Box<dyn FnOnce(&Arc<Engine<M>>, &GateContext, &Pass) -> Result<(), BoxError> + Send>;

/// A [`Consumer`](crate::Consumer) that is ready for [`Lameduck::add`](lameduck::Lameduck::add).
#[must_use = "a consumer starts only once it is added to a `Lameduck`"]
pub struct ConsumerGate<Src: Source> {
    engine: Arc<Engine<Src::Message>>,
    unstarted: Mutex<Option<(Src, Staff<Src::Message>)>>,
    driver: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
}

impl<Src: Source> ConsumerGate<Src> {
    pub(crate) fn new(
        source: Src,
        engine: Arc<Engine<Src::Message>>,
        staff: Staff<Src::Message>,
    ) -> Self {
        Self { engine, unstarted: Mutex::new(Some((source, staff))), driver: None.into() }
    }
}

impl<Src: Source> ShutdownGate for ConsumerGate<Src> {
    async fn start(&self, cx: GateContext) -> Result<(), BoxError> {
        let engine = &self.engine;
        {
            let mut driver = self.driver.lock().await;
            let Some((source, staff)) = lock(&self.unstarted).take() else { return Ok(()) };
            engine.options.limits.check()?;
            let pass = cx.label().pass()?;
            engine.start(&cx, &pass);
            staff(engine, &cx, &pass).inspect_err(|_| engine.leave_tracker())?;
            *driver = Some(cx.supervise(drive(source, Arc::clone(engine))));
        }
        engine.subscribed.cancelled().await;
        Ok(())
    }

    async fn pause(&self) -> Result<(), BoxError> {
        // Ends the stream of a gate that never started.
        lock(&self.unstarted).take();
        self.engine.stop(Phase::Paused);
        Ok(())
    }

    fn active_count(&self) -> usize {
        self.engine.read(Book::held)
    }

    async fn close(&self) -> Result<(), BoxError> {
        lock(&self.unstarted).take();
        self.engine.stop(Phase::Abandoned);
        self.engine.closing.cancel();
        let mut driver = self.driver.lock().await;
        let Some(running) = driver.as_mut() else { return Ok(()) };
        let ended = running.await;
        *driver = None;
        Ok(ended?)
    }

    fn summary(&self) -> Summary {
        self.engine.read(|book| book.summary(Instant::now()))
    }
}

/// Without its gate nothing can be settled, so the workers and the stream must end too.
impl<Src: Source> Drop for ConsumerGate<Src> {
    fn drop(&mut self) {
        self.engine.stop(Phase::Abandoned);
        self.engine.update(Book::end_intake);
    }
}

impl<Src: Source> fmt::Debug for ConsumerGate<Src> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerGate").field("active", &self.active_count()).finish_non_exhaustive()
    }
}
