use std::{collections::VecDeque, net::SocketAddr, sync::Mutex};

use anyhow::{Context, ensure};
use axum::http::{Request, uri::PathAndQuery};
use clap::ValueEnum;
use futures_util::{SinkExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use lameduck::{BoxError, lock};
use lameduck_grpc::Retry;
use tokio::net::TcpStream;
use tokio_util::codec::{Framed, LinesCodec};
use tonic::{
    Status,
    body::Body,
    client::{Grpc, GrpcService},
    transport::Channel,
};
use tonic_prost::ProstCodec;

use super::foreign::Foreign;

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Protocol {
    Grpc,
    Http,
    Tcp,
}

/// A client library. Only those that say so retry anything that their defaults do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Client {
    /// tonic, with `lameduck_grpc::Retry`.
    RustGrpc,
    /// tonic alone.
    RustGrpcBare,
    /// Keep-alive POSTs from hyper's pooled client.
    RustHttp,
    /// Lines on long-lived sockets. One that gets no reply is sent once more, on a new socket.
    RustTcp,
    /// grpcio.
    PythonGrpc,
    /// grpcio, with a retry policy for `UNAVAILABLE`.
    PythonGrpcRetrying,
    /// Keep-alive POSTs from `http.client`.
    PythonHttp,
    /// @grpc/grpc-js.
    NodeGrpc,
    /// Keep-alive POSTs from `node:http`.
    NodeHttp,
}

impl Client {
    /// One for each server.
    pub const OF_EACH_PROTOCOL: [Self; 3] = [Self::RustGrpc, Self::RustHttp, Self::RustTcp];

    /// What it speaks.
    pub fn protocol(self) -> Protocol {
        match self {
            Self::RustGrpc | Self::RustGrpcBare | Self::NodeGrpc => Protocol::Grpc,
            Self::PythonGrpc | Self::PythonGrpcRetrying => Protocol::Grpc,
            Self::RustHttp | Self::PythonHttp | Self::NodeHttp => Protocol::Http,
            Self::RustTcp => Protocol::Tcp,
        }
    }
}

/// A running [`Client`]. It takes any number of calls at a time.
#[derive(Debug)]
pub struct Caller {
    address: SocketAddr,
    link: Link,
}

type Lines = Framed<TcpStream, LinesCodec>;

#[derive(Debug)]
enum Link {
    Grpc(Retry<Channel>),
    BareGrpc(Channel),
    Http(Box<legacy::Client<HttpConnector, String>>),
    Tcp(Mutex<VecDeque<Lines>>),
    Foreign(Box<Foreign>),
}

impl Caller {
    /// Starts a client of the server at `address`.
    pub async fn connect(client: Client, address: SocketAddr) -> anyhow::Result<Self> {
        let channel = Channel::from_shared(format!("http://{address}"))?;
        let foreign = async |language, protocol| {
            anyhow::Ok(Link::Foreign(Foreign::start(language, protocol, address).await?.into()))
        };
        let link = match client {
            Client::RustGrpc => Link::Grpc(Retry::new(channel.connect_lazy())),
            Client::RustGrpcBare => Link::BareGrpc(channel.connect_lazy()),
            Client::RustHttp => {
                Link::Http(legacy::Client::builder(TokioExecutor::new()).build_http().into())
            }
            Client::RustTcp => Link::Tcp(Mutex::default()),
            Client::PythonGrpc => foreign("python", "grpc").await?,
            Client::PythonGrpcRetrying => foreign("python", "grpc-retrying").await?,
            Client::PythonHttp => foreign("python", "http").await?,
            Client::NodeGrpc => foreign("node", "grpc").await?,
            Client::NodeHttp => foreign("node", "http").await?,
        };
        Ok(Self { address, link })
    }

    /// Has one job done, and checks the reply.
    pub async fn call(&self, id: u64, millis: u64) -> anyhow::Result<()> {
        self.call_with(id, format!("{id} {millis}")).await
    }

    pub(crate) async fn call_with(&self, id: u64, job: String) -> anyhow::Result<()> {
        let reply = match &self.link {
            Link::Grpc(channel) => call_grpc(channel.clone(), job).await?,
            Link::BareGrpc(channel) => call_grpc(channel.clone(), job).await?,
            Link::Http(client) => {
                let request = Request::post(format!("http://{}/work", self.address)).body(job)?;
                let response = client.request(request).await?;
                ensure!(response.status() == 200, "status {}", response.status());
                String::from_utf8(response.collect().await?.to_bytes().into())?
            }
            Link::Tcp(idle) => self.call_tcp(idle, &job).await?,
            Link::Foreign(process) => process.call(id, &job).await?,
        };
        ensure!(reply == id.to_string(), "job {id} got the reply {reply:?}");
        Ok(())
    }

    async fn call_tcp(&self, idle: &Mutex<VecDeque<Lines>>, job: &str) -> anyhow::Result<String> {
        let attempt = async |kept: Option<Lines>| {
            let mut lines = match kept {
                Some(lines) => lines,
                None => Framed::new(TcpStream::connect(self.address).await?, LinesCodec::new()),
            };
            lines.send(job).await?;
            let reply = lines.try_next().await?.context("the server hung up")?;
            lock(idle).push_back(lines);
            anyhow::Ok(reply)
        };
        let kept = lock(idle).pop_front();
        match attempt(kept).await {
            Ok(reply) => Ok(reply),
            Err(_) => attempt(None).await,
        }
    }
}

/// Calls the worker's gRPC method, as generated code would.
pub async fn call_grpc(
    channel: impl GrpcService<Body, ResponseBody = Body, Error: Into<BoxError>>,
    request: impl tonic::IntoRequest<String>,
) -> Result<String, Status> {
    let (mut client, path) = (Grpc::new(channel), PathAndQuery::from_static(worker::servers::DO));
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(client.unary(request.into_request(), path, ProstCodec::default()).await?.into_inner())
}
