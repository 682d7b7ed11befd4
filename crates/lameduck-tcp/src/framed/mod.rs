mod frames;
mod pipeline;
mod session;

use std::{fmt, sync::Arc};

use lameduck::{BoxError, GateContext, ShutdownGate};
use tokio_util::codec::{Decoder, Encoder};

use self::session::Session;
use crate::{
    Context, Listener, accept,
    caught::Caught,
    ledger::{Ledger, Once},
};

/// A server that calls a handler for each frame, and writes the replies in the frames' order.
///
/// Once paused, it hangs up on each connection that is between frames with every reply written.
/// A caller that never gets there is served until the [cutoff](Listener::cutoff).
///
/// ```
/// use lameduck_tcp::{Listener, Refused, Server, codec::LinesCodec};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let duck = lameduck::Lameduck::embedded().build()?;
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// let echo = async |line: String, _| anyhow::Ok(Some(line));
/// let server = Server::new(listener, LinesCodec::new(), echo)
///     .pipeline(16)
///     .goodbye("BYE".to_owned())
///     .refusal(|refused| match refused {
///         Refused::NeverRan(_line) => "RETRY".to_owned(),
///         Refused::PartWay => "INTERRUPTED".to_owned(),
///     });
/// duck.add("echo", server);
/// # Ok(()) }
/// ```
#[must_use = "add it to a `Lameduck`"]
pub struct Server<C: Decoder, H, Reply> {
    setup: Once<(Listener, C, H)>,
    options: Options<C::Item, Reply>,
    ledger: Ledger,
}

/// Why a frame gets the [refusal](Server::refusal) instead of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused<Frame> {
    /// It came too late and its handler was not called, so it is safe to send again.
    NeverRan(Frame),
    /// Its handler returned [`ShuttingDown`](lameduck::ShuttingDown).
    PartWay,
}

type Maker<Input, Reply> = Option<Arc<dyn Fn(Input) -> Reply + Send + Sync>>;

struct Options<Frame, Reply> {
    pipeline: usize,
    max_frame_size: usize,
    goodbye: Maker<(), Reply>,
    refusal: Maker<Refused<Frame>, Reply>,
}

impl<C: Decoder, H, Reply> Server<C, H, Reply> {
    /// Serves `listener`, with a clone of `codec` for each connection.
    ///
    /// The handler returns `Some(reply)`, or `None` for a frame that needs none. If it fails or
    /// panics, the replies before it are written, the handlers after it finish unanswered, and the
    /// connection is closed.
    pub fn new<F, E>(listener: impl Into<Listener>, codec: C, handler: H) -> Self
    where
        C: Encoder<Reply> + Clone,
        H: FnOnce(C::Item, Context) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Option<Reply>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self {
            setup: Once::new((listener.into(), codec, handler)),
            options: Options { pipeline: 1, max_frame_size: 8 << 20, goodbye: None, refusal: None },
            ledger: Ledger::default(),
        }
    }

    /// How many of one connection's frames may be handled side by side. The default is 1: a caller
    /// may still send ahead, and each handler sees the effects of the one before.
    pub fn pipeline(mut self, frames: usize) -> Self {
        self.options.pipeline = frames;
        self
    }

    /// The most bytes that one frame may take on the wire. A longer one closes its connection. The
    /// default is 8 MiB.
    pub fn max_frame_size(mut self, bytes: usize) -> Self {
        self.options.max_frame_size = bytes;
        self
    }

    /// The last frame on each connection that the shutdown hangs up. What was sent and is still
    /// unanswered by then never ran.
    pub fn goodbye(mut self, frame: Reply) -> Self
    where
        Reply: Clone + Send + Sync + 'static,
    {
        self.options.goodbye = Some(Arc::new(move |()| frame.clone()));
        self
    }

    /// Makes the reply to a frame that the shutdown turned down. Without it there is none, and the
    /// connection is closed.
    pub fn refusal(
        mut self,
        reply: impl Fn(Refused<C::Item>) -> Reply + Send + Sync + 'static,
    ) -> Self {
        self.options.refusal = Some(Arc::new(reply));
        self
    }
}

impl<C, H, F, E, Reply> ShutdownGate for Server<C, H, Reply>
where
    C: Decoder<Item: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    C: Encoder<Reply, Error: Into<BoxError>>,
    H: FnOnce(C::Item, Context) -> F + Clone + Send + 'static,
    F: Future<Output = Result<Option<Reply>, E>> + Send + 'static,
    E: Into<BoxError>,
    Reply: Send + 'static,
{
    async fn start(&self, gate: GateContext) -> Result<(), BoxError> {
        let Options { pipeline, max_frame_size, .. } = self.options;
        if pipeline == 0 || max_frame_size == 0 {
            return Err("pipeline and max_frame_size must be at least 1".into());
        }
        let (goodbye, refusal) = (self.options.goodbye.clone(), self.options.refusal.clone());
        let options = Arc::new(Options { pipeline, max_frame_size, goodbye, refusal });
        let (listener, codec, handler) = self.setup.take()?;
        let handler = move |frame, cx| Caught { work: async move { handler(frame, cx).await } };
        let protocol = move |connection| Session::new(connection, codec, handler, options).run();
        accept::serve(&self.ledger, gate, listener, protocol)
    }

    crate::drained_by_ledger!();
}

impl<C: Decoder, H, Reply> fmt::Debug for Server<C, H, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("pipeline", &self.options.pipeline).finish_non_exhaustive()
    }
}
