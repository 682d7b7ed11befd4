use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{http::uri::PathAndQuery, routing::post};
use drill::{Proxy, servers::call_grpc};
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use lameduck::ShuttingDown;
use lameduck_grpc::{
    Context, HealthLayer, Hosted, NEVER_RAN, Retry, Routes, Server,
    tonic_health::{
        self, ServingStatus,
        pb::{
            HealthCheckRequest,
            health_check_response::ServingStatus::{self as Reported, NotServing, Serving},
            health_client::HealthClient,
        },
    },
};
use tokio::time::sleep;
use tonic::{
    Code, Request, Response, Status, Streaming,
    service::InterceptorLayer,
    transport::{Channel, server::TcpIncoming},
};
use tonic_prost::ProstCodec;

use super::*;

const ECHO: &str = "/test.Streams/Echo";

/// Routes that do what a call says, and a count of the calls that ran.
fn routes() -> (Routes, Arc<AtomicUsize>) {
    let runs = Arc::<AtomicUsize>::default();
    let counter = Arc::clone(&runs);
    let unary = worker::servers::grpc_method(async move |request: Request<String>| {
        counter.fetch_add(1, Relaxed);
        let cx = request.extensions().get::<Context>().unwrap();
        match &**request.get_ref() {
            "slow" => {
                cx.stopping().cancelled().await;
                sleep(Duration::from_millis(600)).await;
            }
            "large" => {
                cx.stopping().cancelled().await;
                return Ok("x".repeat(LARGE));
            }
            "checkpoint" => Err(ShuttingDown)?,
            "relay" => return Err(relayed_refusal()),
            "forever" => std::future::pending().await,
            "who" => {
                let certificates = request.peer_certs().unwrap().len();
                return Ok(format!("{} {certificates}", request.remote_addr().unwrap().ip()));
            }
            _ => {}
        }
        Ok(request.into_inner())
    });
    let echo = async |request: axum::extract::Request| {
        let echo = tower::service_fn(async |lines: Request<Streaming<String>>| {
            let reply = |line: Result<String, _>| match line.as_deref() {
                Ok("relay") => Err(relayed_refusal()),
                _ => line,
            };
            Ok(Response::new(lines.into_inner().map(reply)))
        });
        let codec = ProstCodec::<String, String>::default();
        tonic::server::Grpc::new(codec).streaming(echo, request).await
    };
    (unary.into_axum_router().route(ECHO, post(echo)).into(), runs)
}

/// What a handler gets from a server behind it that is past its cutoff.
fn relayed_refusal() -> Status {
    let mut refusal = Status::unavailable("shutting down");
    refusal.metadata_mut().insert("lameduck-never-ran", "true".parse().unwrap());
    refusal
}

fn channel(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

fn call(channel: &Channel, text: &str) -> tokio::task::JoinHandle<Result<String, Status>> {
    tokio::spawn(call_grpc(channel.clone(), text.to_owned()))
}

/// Opens a stream that stays open until its sender is dropped.
async fn echo(channel: Channel) -> Result<(tokio::sync::mpsc::Sender<String>, Streaming<String>)> {
    let (sender, mut lines) = tokio::sync::mpsc::channel(8);
    sender.send("first".to_owned()).await?;
    let request = Request::new(stream::poll_fn(move |task| lines.poll_recv(task)));
    let mut client = tonic::client::Grpc::new(Retry::new(channel));
    client.ready().await.map_err(anyhow::Error::from_boxed)?;
    let path = PathAndQuery::from_static(ECHO);
    let mut replies = client.streaming(request, path, ProstCodec::default()).await?.into_inner();
    assert_eq!(replies.message().await?, Some("first".to_owned()));
    Ok((sender, replies))
}

async fn health(channel: &Channel, service: &str) -> Result<Reported, Code> {
    let request = HealthCheckRequest { service: service.to_owned() };
    let response = HealthClient::new(channel.clone()).check(request).await;
    response.map(|response| response.get_ref().status()).map_err(|status| status.code())
}

/// Watches the health of a service, stops it, and returns its report.
async fn stop_while_watched(service: Service, channel: Channel) -> Result<Report> {
    let watch = HealthClient::new(channel).watch(HealthCheckRequest::default()).await?;
    let mut statuses = watch.into_inner().map(|response| response.unwrap().status());
    assert_eq!(statuses.next().await, Some(Serving));
    let report = service.stop().await?;
    assert_eq!(statuses.collect::<Vec<_>>().await, [NotServing]);
    assert!(report.phases.drain < Duration::from_secs(3), "{report}");
    Ok(report)
}

#[tokio::test]
async fn the_notice_turns_every_service_not_serving_while_calls_are_served() -> Result<()> {
    let ((listener, address), (reporter, own)) =
        (listen().await?, tonic_health::server::health_reporter());
    reporter.set_service_status("up", ServingStatus::Serving).await;
    reporter.set_service_status("down", ServingStatus::NotServing).await;
    let server = Server::new(listener, routes().0.add_service(own));
    let service = Service::start_with(with_an_endless_notice()?, server).await?;
    let channel = channel(address);
    assert_eq!(health(&channel, "up").await, Ok(Serving));
    assert_eq!(health(&channel, "down").await, Ok(NotServing));
    assert_eq!(health(&channel, "unknown").await, Err(Code::NotFound));

    service.tracker.shut_down();
    assert_eq!(health(&channel, "up").await, Ok(NotServing));
    assert_eq!(health(&channel, "").await, Ok(NotServing));
    assert_eq!(health(&channel, "unknown").await, Ok(NotServing));
    assert_eq!(call(&channel, "hello").await??, "hello");
    Ok(())
}

#[tokio::test]
async fn a_named_service_with_no_status_is_not_serving_from_the_signal() -> Result<()> {
    let (listener, address) = listen().await?;
    let server = Server::new(listener, routes().0);
    let service = Service::start_with(with_an_endless_notice()?, server).await?;
    let channel = channel(address);
    assert_eq!(health(&channel, "shop").await, Err(Code::NotFound));
    service.tracker.shut_down();
    assert_eq!(health(&channel, "shop").await, Ok(NotServing));
    let request = HealthCheckRequest { service: "shop".to_owned() };
    let mut watch = HealthClient::new(channel).watch(request).await?.into_inner();
    assert_eq!(watch.message().await?.unwrap().status(), NotServing);
    Ok(())
}

#[tokio::test]
async fn the_health_service_among_the_routes_is_not_invited_to_compress() -> Result<()> {
    const ACCEPT: &str = "grpc-accept-encoding";
    let (listener, address) = listen().await?;
    let uninvited = |request: Request<()>| match request.metadata().contains_key(ACCEPT) {
        true => Err(Status::internal("invited to compress")),
        false => Ok(request),
    };
    let server = Server::new(listener, routes().0).layer(InterceptorLayer::new(uninvited));
    let service = Service::start(server).await?;
    let mut request = Request::new(HealthCheckRequest::default());
    request.metadata_mut().insert(ACCEPT, "gzip".parse()?);
    let response = HealthClient::new(channel(address)).check(request).await?;
    assert_eq!(response.get_ref().status(), Serving);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_watch_a_silent_socket_and_an_unanswered_ping_do_not_hold_the_exit() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, routes().0)).await?;
    let proxy = Proxy::start(address.to_string(), Duration::ZERO).await?;
    let (vanished, _silent) = (channel(proxy.address), send(address, "").await?);
    let _watch = HealthClient::new(vanished).watch(HealthCheckRequest::default()).await?;
    proxy.freeze(true);
    println!("{}", stop_while_watched(service, channel(address)).await?);
    Ok(())
}

#[tokio::test]
async fn calls_and_streams_in_hand_are_finished() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, routes().0)).await?;
    // A channel each, so that the large reply has nothing else to keep its connection open.
    let (slow, large) = (call(&channel(address), "slow"), call(&channel(address), "large"));
    let (sender, mut replies) = echo(channel(address)).await?;
    service.holds(3).await?;

    service.tracker.shut_down();
    assert_eq!(slow.await??, "slow");
    assert_eq!(large.await??.len(), LARGE);
    sender.send("after the cutoff".to_owned()).await?;
    drop(sender);
    assert_eq!(replies.message().await?.as_deref(), Some("after the cutoff"));
    assert_eq!(replies.message().await?, None);
    assert_eq!(finished_and_returned(&service.stop().await?), (3, 0));
    Ok(())
}

#[tokio::test]
async fn the_deadline_cuts_and_names_a_stream_and_a_cut_call_is_not_retried() -> Result<()> {
    let ((listener, address), (routes, runs)) = (listen().await?, routes());
    let service = with_a_short_deadline(Server::new(listener, routes)).await?;
    let channel = channel(address);
    let (_sender, mut replies) = echo(channel.clone()).await?;
    let attempts = Arc::<AtomicUsize>::default();
    let counted = tower::ServiceExt::map_request(channel, {
        let attempts = Arc::clone(&attempts);
        move |request: axum::http::Request<tonic::body::Body>| {
            attempts.fetch_add(1, Relaxed);
            request
        }
    });
    let cut = tokio::spawn(call_grpc(Retry::new(counted), "forever".to_owned()));
    until("the call to run", || runs.load(Relaxed) == 1).await?;

    let names = cut_by_the_deadline(service).await?;
    assert!(names[0].starts_with("POST /test.Streams/Echo from 127.0.0.1"), "{names:?}");
    assert!(names[1].starts_with("POST /drill.Work/Do from 127.0.0.1"), "{names:?}");
    assert!(replies.message().await.is_err() && cut.await?.is_err());
    assert_eq!(attempts.load(Relaxed), 1);
    Ok(())
}

#[tokio::test]
async fn shutting_down_from_a_handler_is_unavailable_and_is_not_retried() -> Result<()> {
    let ((listener, address), (routes, runs)) = (listen().await?, routes());
    let service = Service::start(Server::new(listener, routes)).await?;
    let retrying = Retry::new(channel(address));
    let status = call_grpc(retrying, "checkpoint".to_owned()).await.unwrap_err();
    assert_eq!((status.code(), runs.load(Relaxed)), (Code::Unavailable, 1));
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "100");
    assert!(!status.metadata().contains_key(NEVER_RAN.as_str()));
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_refusal_that_a_handler_relays_loses_its_mark() -> Result<()> {
    let ((listener, address), (routes, runs)) = (listen().await?, routes());
    let service = Service::start(Server::new(listener, routes)).await?;
    let in_head = call_grpc(Retry::new(channel(address)), "relay".to_owned()).await.unwrap_err();
    assert_eq!(runs.load(Relaxed), 1);
    let (sender, mut replies) = echo(channel(address)).await?;
    sender.send("relay".to_owned()).await?;
    for status in [in_head, replies.message().await.unwrap_err()] {
        assert_eq!(status.code(), Code::Unavailable);
        assert!(!status.metadata().contains_key(NEVER_RAN.as_str()));
    }
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_stream_that_could_not_connect_is_sent_again_from_its_start() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, routes().0)).await?;
    let mut dials = 0;
    let second_time_lucky = tower::service_fn(move |_| {
        dials += 1;
        async move {
            anyhow::ensure!(dials > 1, "refused");
            Ok(TokioIo::new(TcpStream::connect(address).await?))
        }
    });
    let endpoint = Channel::from_static("http://localhost");
    drop(echo(endpoint.connect_with_connector_lazy(second_time_lucky)).await?);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_callers_deadline_ends_its_handler() -> Result<()> {
    let (listener, address) = listen().await?;
    let service = Service::start(Server::new(listener, routes().0)).await?;
    // Not tonic's channel, which would time the call itself.
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let request = axum::http::Request::post(format!("http://{address}{}", worker::servers::DO))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", "50m")
        .body("\0\0\0\0\x09\n\x07forever".to_owned())?;
    assert_eq!(client.request(request).await?.headers()["grpc-status"], "4");
    service.stop().await.map(drop)
}

#[tokio::test]
async fn an_idle_connection_is_sent_away_and_one_with_a_stream_is_not() -> Result<()> {
    let (listener, address) = listen().await?;
    let server = Server::new(listener, routes().0).idle_timeout(Duration::from_millis(300));
    let service = Service::start(server).await?;
    let (sender, mut replies) = echo(channel(address)).await?;
    assert!(read_rest(&mut send(address, PREFACE).await?).await?.ends_with(LAST_GOAWAY));
    sender.send("still here".to_owned()).await?;
    assert_eq!(replies.message().await?.as_deref(), Some("still here"));
    drop(sender);
    service.stop().await.map(drop)
}

#[tokio::test]
async fn interceptors_and_tls_fit() -> Result<()> {
    let ((listener, address), (server, client)) = (listen().await?, tls::configs()?);
    let authenticate = |request: Request<()>| match request.metadata().contains_key("token") {
        true => Ok(request),
        false => Err(Status::unauthenticated("who?")),
    };
    let server = Server::new(listener, routes().0).tls(server);
    let service = Service::start(server.layer(InterceptorLayer::new(authenticate))).await?;
    let connector = tower::service_fn(move |_| {
        let client = client.clone();
        async move { tls::connect(client, address).await.map(TokioIo::new) }
    });
    let channel = Channel::from_static("http://localhost").connect_with_connector_lazy(connector);

    assert_eq!(call(&channel, "who").await?.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(health(&channel, "").await, Err(Code::Unauthenticated));
    let mut request = Request::new("who".to_owned());
    request.metadata_mut().insert("token", "1".parse()?);
    assert_eq!(call_grpc(channel, request).await?, "127.0.0.1 1");
    service.stop().await.map(drop)
}

#[tokio::test]
async fn a_hosted_tonic_server_is_drained_and_not_held() -> Result<()> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let address = incoming.local_addr()?;
    let hosted = Hosted::new(|track, stop| {
        let server = tonic::transport::Server::builder().layer(track).layer(HealthLayer);
        server.serve_with_incoming_shutdown(routes().0, incoming, stop)
    });
    let service = Service::start(hosted).await?;
    let (_silent, slow) = (send(address, "").await?, call(&channel(address), "slow"));
    service.holds(1).await?;
    assert!(stop_while_watched(service, channel(address)).await?.phases.drain.as_millis() > 550);
    assert_eq!(slow.await??, "slow");
    Ok(())
}
