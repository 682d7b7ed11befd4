//! The lingering close.
//!
//! Input that is unread at `close`, or arrives after it, makes the kernel send a reset and throw
//! away what it had yet to deliver. So: let the output leave, send FIN, and discard input until
//! the peer closes too. A pooled client never does, hence the limits.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    Context,
    socket::{Stream, Used},
};

/// A peer that has little to read and has been silent this long is done.
const QUIET: Duration = Duration::from_millis(50);
/// The time for a peer to get through its receive buffer.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn hang_up(used: Used, cx: &Context) {
    if !used.input_ended || used.may_have_unsent() {
        // An error means that the peer is gone, and there is nothing left to protect.
        let _ = linger(used, cx).await;
    }
}

async fn linger(used: Used, cx: &Context) -> io::Result<()> {
    let mut reading_since = used.last_bulk_write;
    let mut stream = if used.may_have_unsent() {
        let began = Instant::now();
        let stream = output_left(used.stream).await?;
        if began.elapsed() > QUIET {
            reading_since = Some(Instant::now());
        }
        stream
    } else {
        used.stream
    };
    stream.shutdown().await?;

    let now = Instant::now();
    let reading_until = reading_since.map_or(now, |since| since + PATIENCE);
    let quiet = async {
        loop {
            let enough = reading_until.max(Instant::now() + QUIET);
            timeout_at(enough, discard_some(&mut stream)).await??;
        }
    };
    timeout(cx.affordable(PATIENCE), quiet).await?
}

/// Fails at the end of the input.
async fn discard_some(input: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    // The first byte is awaited without a buffer, since most peers send none.
    input.read_u8().await?;
    let mut rest = Vec::with_capacity(64 * 1024);
    futures_util::FutureExt::now_or_never(input.read_buf(&mut rest)).transpose().map(drop)
}

/// Waits until the kernel has sent all but a tail of what was written.
#[cfg(any(target_os = "linux", target_os = "android"))]
async fn output_left(stream: Stream) -> io::Result<Stream> {
    /// A vanished peer leaves a few control frames unsent, and they are not worth waiting for.
    const TAIL: u32 = 2048;
    const STALLED: Duration = Duration::from_secs(60);

    let Stream::Left(stream) = stream else { return Ok(stream) };
    if socket2::SockRef::from(&stream).set_tcp_notsent_lowat(TAIL).is_err() {
        return Ok(Stream::Left(stream));
    }
    // Registered anew, because Tokio remembers it as writable from before the mark was set.
    let mut stream = tokio::net::TcpStream::from_std(stream.into_std()?)?;
    let (mut input, output) = stream.split();
    let sent = async {
        // The peer may not read until it has written, and may still read once its input has ended.
        let discarded = async { while discard_some(&mut input).await.is_ok() {} };
        tokio::select! {
            biased;
            sent = output.writable() => sent,
            () = discarded => output.writable().await,
        }
    };
    timeout(STALLED, sent).await??;
    Ok(Stream::Left(stream))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
async fn output_left(stream: Stream) -> io::Result<Stream> {
    Ok(stream)
}
