use super::{Client, ServerDrill};
use crate::{Program, Spread};

/// For a TCP caller that never pauses on its one socket: the time from the last job that a worker
/// finishes until a peer has finished the next.
pub async fn tcp_handover(program: Program, restarts: usize) -> anyhow::Result<Spread> {
    let drill = ServerDrill::new(program, Client::RustTcp, restarts);
    let figures = ServerDrill { callers: 1, back_to_back: true, ..drill }.run(|_| ()).await?;
    figures.ensure_perfect()?;
    let mut entries = figures.journal;
    entries.retain(|entry| entry.done);
    let moves = entries.windows(2).filter(|pair| pair[0].pid != pair[1].pid);
    Ok(Spread::of(moves.map(|pair| pair[1].at - pair[0].at)))
}
