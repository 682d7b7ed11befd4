use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, WebSocketUpgrade},
    response::{Sse, sse::Event},
    routing::get,
};
use futures_util::{StreamExt, stream};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use lameduck::{BoxError, ShuttingDown};
use lameduck_http::{Context, Hosted, Probes, Server, hyper};
use tokio::{net::TcpListener, time::sleep};

use super::*;

fn app() -> Router {
    let events = || stream::iter([anyhow::Ok(Event::default().data("1"))]).chain(stream::pending());
    let heeds = async |upgrade: WebSocketUpgrade, cx: Context| {
        let stopping = cx.stopping();
        upgrade.on_upgrade(async move |mut socket| {
            stopping.cancelled().await;
            // Well past the cutoff, and with no `Context` to hold the drain.
            sleep(Duration::from_millis(500)).await;
            socket.send(axum::extract::ws::Message::Close(None)).await.unwrap();
        })
    };
    let ignores = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| while let Some(Ok(_)) = socket.recv().await {})
    };
    let slow = async |cx: Context| {
        cx.stopping().cancelled().await;
        sleep(Duration::from_millis(600)).await;
        "done"
    };
    let slow_body = async move |cx: Context| {
        let stopping = cx.stopping();
        Body::from_stream(stream::once(async move {
            stopping.cancelled().await;
            sleep(Duration::from_millis(600)).await;
            anyhow::Ok("done")
        }))
    };
    let checkpoint = async |cx: Context| {
        cx.stopping().cancelled().await;
        cx.tracker().admit("export").map(drop)?;
        Ok::<_, ShuttingDown>("exported")
    };
    let large = async |cx: Context| {
        cx.stopping().cancelled().await;
        "x".repeat(LARGE)
    };
    let heeding_events =
        async move |cx: Context| Sse::new(events().take_until(cx.stopping().cancelled_owned()));
    Router::new()
        .route("/", get(async || "hello"))
        .route("/peer", get(async |peer: ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/slow", get(slow))
        .route("/slow-body", get(slow_body))
        .route("/checkpoint", get(checkpoint))
        .route("/large", get(large))
        .route("/events", get(heeding_events))
        .route("/endless", get(async move || Sse::new(events())))
        .route("/socket", get(heeds))
        .route("/endless-socket", get(ignores))
}

fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n")
}

async fn kept_alive(address: SocketAddr) -> Result<TcpStream> {
    let mut caller = send(address, request("/")).await?;
    assert!(!read_until(&mut caller, "hello").await?.contains("connection: close"));
    Ok(caller)
}

async fn websocket(
    address: SocketAddr,
    path: &str,
) -> Result<tokio_tungstenite::WebSocketStream<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    Ok(tokio_tungstenite::client_async(format!("ws://{address}{path}"), stream).await?.0)
}

#[tokio::test]
async fn the_notice_fails_readiness_and_asks_callers_to_close() -> Result<()> {
    let (listener, address) = listen().await?;
    let duck = with_an_endless_notice()?;
    let app = app().merge(Probes::new(duck.tracker()).router());
    let service = Service::start_with(duck, Server::new(listener, app).connect_info()).await?;
    assert_has(&fetch(address, "/readyz").await?, &["200 OK"]);
    let mut caller = kept_alive(address).await?;

    service.tracker.shut_down();
    assert_has(&fetch(address, "/readyz").await?, &["503", "shutting down"]);
    assert_has(&fetch(address, "/livez").await?, &["200 OK"]);
    caller.write_all(request("/peer").as_bytes()).await?;
    let peer = caller.local_addr()?.to_string();
    assert_has(&read_rest(&mut caller).await?, &["200 OK", "connection: close", &peer]);
    Ok(())
}

#[tokio::test]
async fn probes_on_their_own_port_run_checks_and_outlast_the_drain() -> Result<()> {
    let ((listener, address), duck) = (listen().await?, Lameduck::embedded().build()?);
    let up = Arc::new(AtomicBool::new(false));
    let database = Arc::clone(&up);
    Probes::new(duck.tracker())
        .check("database", async move || database.load(Relaxed).then_some(()).ok_or("secret"))
        .serve(listener)?;
    assert_has(&fetch(address, "/readyz").await?, &["503", "starting"]);

    let service = Service::start_with(duck, Server::new(listen().await?.0, app())).await?;
    let failing = fetch(address, "/readyz").await?;
    assert!(failing.ends_with("failed: database\n") && !failing.contains("secret"), "{failing}");
    up.store(true, Relaxed);
    assert_has(&fetch(address, "/readyz").await?, &["200 OK"]);
    service.stop().await?;
    assert_has(&fetch(address, "/readyz").await?, &["503"]);
    assert_has(&fetch(address, "/livez").await?, &["200 OK"]);
    Ok(())
}

#[tokio::test]
async fn a_request_that_raced_the_pause_is_served() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = with_an_endless_deadline(Server::new(listener.cutoff(NEVER), app())).await?;
    let mut caller = kept_alive(address).await?;
    service.tracker.shut_down();
    port_closes(address).await?;
    caller.write_all(request("/").as_bytes()).await?;
    assert_has(&read_rest(&mut caller).await?, &["200 OK", "connection: close"]);
    assert_eq!(finished_and_returned(&service.stop().await?), (2, 0));
    Ok(())
}

#[tokio::test]
async fn a_body_counts_to_its_end_and_a_request_after_the_cutoff_gets_503() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, app())).await?;
    let mut caller = send(address, request("/slow-body") + &request("/")).await?;
    read_until(&mut caller, "\r\n\r\n").await?;
    assert_eq!(finished_and_returned(&service.stop().await?), (1, 1));
    let refusal = ["done", "503", "retry-after: 1", "connection: close", "never-ran: true"];
    assert_has(&read_rest(&mut caller).await?, &refusal);
    Ok(())
}

#[tokio::test]
async fn shutting_down_from_a_handler_or_a_service_is_a_503_that_may_have_run() -> Result<()> {
    let ((routed, first), (boxed, second)) = (listen().await?, listen().await?);
    let wrapped = tower::service_fn(async |_| {
        let error = anyhow::Error::new(ShuttingDown).context("exporting");
        Err::<axum::response::Response, BoxError>(error.into())
    });
    let duck = Lameduck::embedded().build()?;
    duck.add("boxed", Server::new(boxed, wrapped));
    let service = Service::start_with(duck, Server::new(routed, app())).await?;
    let from_service = read_rest(&mut send(second, request("/")).await?).await?;
    let mut caller = send(first, request("/checkpoint")).await?;
    service.holds(1).await?;
    service.stop().await?;
    for response in [from_service, read_rest(&mut caller).await?] {
        assert_has(&response, &["503", "retry-after: 1", "connection: close"]);
        assert!(!response.contains("never-ran"), "{response}");
    }
    Ok(())
}

#[tokio::test]
async fn callers_that_are_owed_nothing_do_not_hold_the_exit() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, app())).await?;
    let (mut silent, mut idle) = (send(address, "").await?, kept_alive(address).await?);
    let mut half_sent = send(address, "GET / HTTP/1.1\r\nhost: te").await?;
    let _half_a_preface = send(address, &PREFACE[..10]).await?;
    let mut ignores_pings = send(address, PREFACE).await?;
    let mut events = send(address, request("/events")).await?;
    read_until(&mut events, "data: 1").await?;

    let report = service.stop().await?;
    println!("{report}");
    assert!(report.phases.drain < Duration::from_secs(3), "{report}");
    assert_eq!(read_rest(&mut silent).await? + &read_rest(&mut idle).await?, "");
    assert_has(&read_rest(&mut half_sent).await?, &["503", "never-ran: true"]);
    assert!(read_rest(&mut events).await?.ends_with("0\r\n\r\n"));
    assert!(read_rest(&mut ignores_pings).await?.ends_with(LAST_GOAWAY));
    Ok(())
}

#[tokio::test]
async fn a_websocket_counts_until_it_closes() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, app())).await?;
    let mut socket = websocket(address, "/socket").await?;
    service.holds(1).await?;
    let drain = service.stop().await?.phases.drain;
    assert!((450..3000).contains(&drain.as_millis()), "{drain:?}");
    assert!(socket.next().await.unwrap()?.is_close());
    Ok(())
}

#[tokio::test]
async fn an_http2_tunnel_counts_until_it_closes() -> Result<()> {
    let (listener, address) = listen().await?;
    let tunnel = async |mut request: axum::extract::Request| {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut input, mut output) = tokio::io::split(TokioIo::new(upgrade.await?));
            tokio::io::copy(&mut input, &mut output).await?;
            anyhow::Ok(output.shutdown().await?)
        });
    };
    let service = Service::start(Server::new(listener, Router::new().fallback(tunnel))).await?;
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let connect = axum::http::Request::connect(format!("http://{address}")).body(String::new())?;
    let mut tunnel = TokioIo::new(hyper::upgrade::on(client.request(connect).await?).await?);

    service.tracker.shut_down();
    sleep(Duration::from_millis(600)).await;
    tunnel.write_all(b"well past the cutoff").await?;
    tunnel.shutdown().await?;
    assert_eq!(read_rest(&mut tunnel).await?, "well past the cutoff");
    service.stop().await.map(drop)
}

#[tokio::test]
async fn endless_streams_are_cut_at_the_deadline_and_named() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = with_a_short_deadline(Server::new(listener, app())).await?;
    let mut events = send(address, request("/endless?token=secret")).await?;
    read_until(&mut events, "data: 1").await?;
    let mut socket = websocket(address, "/endless-socket").await?;
    let names = [
        format!("GET /endless from {}", events.local_addr()?),
        format!("GET /endless-socket from {}", socket.get_ref().local_addr()?),
    ];
    assert_eq!(cut_by_the_deadline(service).await?, names);
    assert!(!read_rest(&mut events).await?.ends_with("0\r\n\r\n"));
    assert!(patiently("the socket to be cut", socket.next()).await?.unwrap().is_err());
    Ok(())
}

#[tokio::test]
async fn a_large_response_arrives_whole_despite_unread_input() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, app())).await?;
    let caller = send(address, request("/large") + &request("/").repeat(1000)).await?;
    service.holds(1).await?;
    let more = request("/");
    let reading = read_slowly_while_sending(caller, more.as_bytes());
    let response = String::from_utf8(tokio::try_join!(reading, service.stop())?.0)?;
    assert_eq!(response.split_once("\r\n\r\n").unwrap().1.len(), LARGE);
    Ok(())
}

#[tokio::test]
async fn garbage_or_a_caller_that_leaves_costs_one_connection() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, app())).await?;
    let mut bystander = kept_alive(address).await?;
    assert_has(&read_rest(&mut send(address, b"\xff\0\x16\r\n\r\n").await?).await?, &["400"]);
    let huge_head = format!("GET / HTTP/1.1\r\nlong: {}", "x".repeat(1 << 20));
    assert_has(&read_rest(&mut send(address, huge_head).await?).await?, &["431"]);
    read_rest(&mut send(address, [PREFACE, &[0xff; 100]].concat()).await?).await?;

    let leaves = send(address, request("/slow")).await?;
    service.holds(1).await?;
    drop(leaves);
    service.holds(0).await?;
    bystander.write_all(request("/").as_bytes()).await?;
    read_until(&mut bystander, "hello").await?;
    service.stop().await.map(drop)
}

#[tokio::test]
async fn slow_heads_and_idle_connections_time_out_but_streams_do_not() -> Result<()> {
    let ((strict, first), (tidy, second)) = (listen().await?, listen().await?);
    let (duck, short) = (Lameduck::embedded().build()?, Duration::from_millis(400));
    duck.add("tidy", Server::new(tidy, app()).idle_timeout(short));
    let strict = Server::new(strict, app()).header_read_timeout(short);
    let service = Service::start_with(duck, strict).await?;
    let mut events = send(second, request("/events")).await?;
    let (mut patient, mut idle) = (kept_alive(first).await?, kept_alive(second).await?);
    let (mut silent, mut slow) = (send(first, "").await?, send(first, "GET / HT").await?);

    assert_has(&read_rest(&mut slow).await?, &["408"]);
    assert_eq!(read_rest(&mut silent).await? + &read_rest(&mut idle).await?, "");
    patient.write_all(request("/").as_bytes()).await?;
    read_until(&mut patient, "hello").await?;
    service.stop().await?;
    assert!(read_rest(&mut events).await?.ends_with("0\r\n\r\n"));
    Ok(())
}

#[tokio::test]
async fn a_hosted_axum_server_is_drained_and_not_held() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let hosted = Hosted::new(|track, stop| {
        axum::serve(listener, app().layer(track)).with_graceful_shutdown(stop)
    });
    let service = Service::start(hosted).await?;
    let _half_sent = send(address, "GET / HTTP/1.1\r\nhost: te").await?;
    let mut caller = send(address, request("/slow")).await?;
    service.holds(1).await?;
    let report = service.stop().await?;
    assert!((550..3000).contains(&report.phases.drain.as_millis()), "{report}");
    assert_has(&read_rest(&mut caller).await?, &["200 OK", "done"]);
    Ok(())
}
