use std::sync::Arc;

use futures_util::FutureExt;
use lameduck_tcp::{Connection, Context, RawServer, Refused, Server, codec::LinesCodec};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::Barrier,
};
use tokio_rustls::TlsAcceptor;

use super::*;

/// Echoes a line, after doing what it says.
async fn obey(line: String, cx: Context) -> Result<Option<String>> {
    match &*line {
        "await the pause" => cx.stopping().cancelled().await,
        "await the cutoff" => cx.cutoff().await,
        "large" => return Ok(Some(cx.cutoff().map(|()| "x".repeat(LARGE)).await)),
        "checkpoint" => cx.stopping().cancelled().map(|()| cx.checkpoint()).await?,
        "forever" => std::future::pending().await,
        "quiet" => return Ok(None),
        "fail" => anyhow::bail!("asked to fail"),
        "panic" => panic!("asked to panic"),
        _ => {}
    }
    Ok(Some(line))
}

fn lines(listener: impl Into<Listener>) -> impl ShutdownGate {
    Server::new(listener, LinesCodec::new(), obey).max_frame_size(1000)
}

#[tokio::test]
async fn each_connection_is_hung_up_as_soon_as_it_owes_nothing() -> Result<()> {
    let (listener, address) = listen().await?;
    let server = Server::new(listener.cutoff(NEVER), LinesCodec::new(), obey);
    let service = with_an_endless_deadline(server.goodbye("bye".to_owned())).await?;
    let mut idle = send(address, "quiet\nhello\n").await?;
    assert_eq!(read_until(&mut idle, "\n").await?, "hello\n");
    let mut busy = send(address, "await the pause\n").await?;
    let mut mid_frame = send(address, "one\ntw").await?;
    read_until(&mut mid_frame, "one\n").await?;
    service.holds(1).await?;

    service.tracker.shut_down();
    assert_eq!(read_rest(&mut idle).await?, "bye\n");
    assert_eq!(read_rest(&mut busy).await?, "await the pause\nbye\n");
    mid_frame.write_all(b"o\n").await?;
    assert_eq!(read_rest(&mut mid_frame).await?, "two\nbye\n");
    // None of them has closed its end.
    assert_eq!(finished_and_returned(&service.stop().await?), (5, 0));
    Ok(())
}

#[tokio::test]
async fn a_silent_socket_and_half_a_frame_do_not_hold_the_exit() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(lines(listener)).await?;
    let _callers = (send(address, "").await?, send(address, "half").await?);
    let report = service.stop().await?;
    assert!(report.phases.drain < Duration::from_secs(3), "{report}");
    Ok(())
}

#[tokio::test]
async fn callers_still_queued_at_the_pause_are_served() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = with_an_endless_deadline(lines(listener.cutoff(NEVER))).await?;
    // Blocking calls, so that the server cannot accept meanwhile.
    let queued: Vec<_> = (0..50).map(|_| std::net::TcpStream::connect(address)).collect();
    service.tracker.shut_down();
    for caller in queued {
        let caller = caller?;
        caller.set_nonblocking(true)?;
        let mut caller = TcpStream::from_std(caller)?;
        caller.write_all(b"hello\n").await?;
        assert_eq!(read_rest(&mut caller).await?, "hello\n");
    }
    service.stop().await.map(drop)
}

#[tokio::test]
async fn refusals_tell_what_never_ran_from_what_stopped_part_way() -> Result<()> {
    let (listener, address) = listen().await?;
    let server = Server::new(listener, LinesCodec::new(), obey).refusal(|refused| match refused {
        Refused::NeverRan(line) => format!("never ran: {line}"),
        Refused::PartWay => "part-way".to_owned(),
    });
    let service = Service::start(server).await?;
    let mut late = send(address, "await the cutoff\nlate\n").await?;
    let mut stopped = send(address, "checkpoint\n").await?;
    service.holds(2).await?;

    assert_eq!(finished_and_returned(&service.stop().await?), (1, 2));
    assert_eq!(read_rest(&mut late).await?, "await the cutoff\nnever ran: late\n");
    assert_eq!(read_rest(&mut stopped).await?, "part-way\n");
    Ok(())
}

#[tokio::test]
async fn late_frames_are_reported_even_without_a_refusal() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(lines(listener)).await?;
    let mut caller = send(address, "await the cutoff\nlate\nlater\n").await?;
    service.holds(1).await?;
    assert_eq!(finished_and_returned(&service.stop().await?), (1, 2));
    assert_eq!(read_rest(&mut caller).await?, "await the cutoff\n");
    Ok(())
}

#[tokio::test]
async fn pipelined_frames_run_side_by_side_and_are_answered_in_order() -> Result<()> {
    const DEPTH: usize = 8;
    let (listener, address) = listen().await?;
    let together = Arc::new(Barrier::new(DEPTH));
    let handler = async move |line: String, _| {
        together.wait().await;
        for _ in 0..fastrand::Rng::with_seed(line.parse()?).u8(..20) {
            tokio::task::yield_now().await;
        }
        anyhow::Ok(Some(line))
    };
    let server = Server::new(listener, LinesCodec::new(), handler).pipeline(DEPTH);
    let service = Service::start(server).await?;
    let frames: String = (0..100 * DEPTH).map(|number| format!("{number}\n")).collect();
    let mut caller = send(address, &frames).await?;
    caller.shutdown().await?;
    assert_eq!(read_rest(&mut caller).await?, frames);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_large_reply_arrives_whole_despite_unread_input() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(lines(listener)).await?;
    let mut caller = send(address, "large\n").await?;
    service.holds(1).await?;
    caller.write_all("more\n".repeat(5000).as_bytes()).await?;
    let (reply, _) =
        tokio::try_join!(read_slowly_while_sending(caller, b"more\n"), service.stop())?;
    assert_eq!(reply.len(), LARGE + 1);
    Ok(())
}

#[tokio::test]
async fn a_reply_that_has_not_left_holds_the_drain_after_a_half_close() -> Result<()> {
    // More than the caller's kernel takes unread, and less than the server's does.
    const REPLY: usize = 512 << 10;
    let (listener, address) = listen().await?;
    let answer = async |mut connection: Connection| {
        read_rest(&mut connection).await?;
        connection.write_all(&vec![b'x'; REPLY]).await?;
        anyhow::Ok(connection.shutdown().await?)
    };
    let service = with_a_short_deadline(RawServer::new(listener, answer)).await?;
    let (mut reads, mut stalls) = (send(address, "").await?, send(address, "").await?);
    tokio::try_join!(reads.shutdown(), stalls.shutdown())?;
    assert_eq!(read_rest(&mut reads).await?.len(), REPLY);
    let name = format!("a connection from {}", stalls.local_addr()?);
    assert_eq!(cut_by_the_deadline(service).await?, [name]);
    Ok(())
}

#[tokio::test]
async fn a_bad_frame_or_handler_costs_one_connection() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(lines(listener)).await?;
    let mut bystander = send(address, "").await?;
    for bad in [&b"\xff\xfe\0\n"[..], &[b'x'; 100_000], b"fail\n", b"panic\n"] {
        let mut caller = send(address, [b"before\n", bad, b"after\n"].concat()).await?;
        assert_eq!(read_rest(&mut caller).await?, "before\n");
        bystander.write_all(b"still here\n").await?;
        read_until(&mut bystander, "still here\n").await?;
    }
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_caller_beyond_the_limit_is_turned_away() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(lines(listener.max_connections(1))).await?;
    let mut first = send(address, "").await?;
    assert_eq!(read_rest(&mut send(address, "").await?).await?, "");
    first.write_all(b"hello\n").await?;
    read_until(&mut first, "hello\n").await?;
    service.stop().await?;

    let nobody = lines(listen().await?.0.max_connections(0));
    let refusal = Service::start(nobody).await.err().unwrap().to_string();
    assert!(refusal.contains("max_connections is 0"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn the_deadline_cuts_and_names_a_frame() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = with_a_short_deadline(lines(listener)).await?;
    let mut caller = send(address, "hello\n").await?;
    read_until(&mut caller, "\n").await?;
    caller.write_all(b"forever\n").await?;
    service.holds(1).await?;
    let name = format!("frame 2 from {}", caller.local_addr()?);
    assert_eq!(cut_by_the_deadline(service).await?, [name]);
    assert_eq!(read_rest(&mut caller).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_raw_connection_holds_the_drain_wherever_it_is_moved() -> Result<()> {
    let (listener, address) = listen().await?;
    let hand_on = async |mut connection: Connection| {
        tokio::spawn(async move {
            connection.write_all(b"hello\n").await?;
            connection.context().cutoff().await;
            connection.write_all(b"bye\n").await
        });
    };
    let service = Service::start(RawServer::new(listener, hand_on)).await?;
    let mut caller = send(address, "").await?;
    read_until(&mut caller, "hello\n").await?;
    let report = service.stop().await?;
    assert!(report.phases.drain >= Duration::from_millis(250), "{report}");
    assert_eq!(read_rest(&mut caller).await?, "bye\n");
    Ok(())
}

#[tokio::test]
async fn tls_fits_and_a_stalled_handshake_holds_nothing() -> Result<()> {
    let ((listener, address), (server, client)) = (listen().await?, tls::configs()?);
    let acceptor = TlsAcceptor::from(Arc::new(server));
    let listener = listener.handshake(move |connection| acceptor.accept(connection));
    let service = Service::start(lines(listener)).await?;
    let _stalled = send(address, "").await?;
    read_rest(&mut send(address, "this is not TLS\n").await?).await?;
    let mut caller = tls::connect(client, address).await?;
    caller.write_all(b"await the pause\n").await?;
    service.holds(1).await?;
    assert!(service.stop().await?.phases.drain < Duration::from_secs(3));
    // rustls would fail this without a close_notify.
    assert_eq!(read_rest(&mut caller).await?, "await the pause\n");
    Ok(())
}

#[tokio::test]
async fn a_unix_socket_fits() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("socket");
    let service = Service::start(lines(UnixListener::bind(&path)?)).await?;
    let mut caller = UnixStream::connect(&path).await?;
    caller.write_all(b"await the pause\n").await?;
    service.holds(1).await?;
    service.stop().await?;
    assert_eq!(read_rest(&mut caller).await?, "await the pause\n");
    Ok(())
}
