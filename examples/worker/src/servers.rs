//! The three servers. The baseline and the benchmarks serve the same routes.

use std::sync::Arc;

use anyhow::Context;
use axum::{Router, body::Bytes, extract::Request, http::StatusCode, routing::post};
use lameduck::Lameduck;
use lameduck_grpc::{
    Routes,
    tonic::{self, Status, server::Grpc},
};
use lameduck_http::Probes;
use lameduck_tcp::{Listener, codec::LinesCodec};
use tonic_prost::ProstCodec;

use crate::{Args, Journal, Transport};

/// The gRPC method. It takes and returns `{ string body = 1; }`, which is how prost sends a string.
pub const DO: &str = "/drill.Work/Do";

pub(crate) async fn add(duck: &Lameduck, args: &Args, journal: Journal) -> anyhow::Result<()> {
    let (listener, journal) = (listen(&args.url).await?, Arc::new(journal));
    let probes = Probes::new(duck.tracker());
    if let Some(address) = &args.probes {
        probes.clone().serve(listen(address).await?)?;
    }
    if args.transport == Transport::Grpc {
        duck.add("grpc", lameduck_grpc::Server::new(listener, grpc_routes(journal)));
    } else if args.transport == Transport::Http {
        let routes = http_routes(journal).merge(probes.router());
        duck.add("http", lameduck_http::Server::new(listener, routes));
    } else {
        let work = async move |job: String, _| {
            anyhow::Ok(Some(journal.work(job.as_bytes()).await?.to_owned()))
        };
        duck.add("tcp", lameduck_tcp::Server::new(listener, LinesCodec::new(), work));
    }
    Ok(())
}

async fn listen(address: &str) -> anyhow::Result<Listener> {
    Listener::bind(address.trim()).await.with_context(|| format!("listening on {address}"))
}

/// `POST /work`.
pub fn http_routes(journal: Arc<Journal>) -> Router {
    let work = async move |job: Bytes| match journal.work(&job).await {
        Ok(id) => (StatusCode::OK, id.to_owned()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    };
    Router::new().route("/work", post(work))
}

/// [`DO`], which does the job.
pub fn grpc_routes(journal: Arc<Journal>) -> Routes {
    grpc_method(async move |job: tonic::Request<String>| {
        let id = journal.work(job.get_ref().as_bytes()).await;
        id.map(str::to_owned).map_err(|error| Status::internal(error.to_string()))
    })
}

/// Serves [`DO`] with `handler`, as generated code would.
pub fn grpc_method<F>(
    handler: impl FnOnce(tonic::Request<String>) -> F + Clone + Send + Sync + 'static,
) -> Routes
where
    F: Future<Output = Result<String, Status>> + Send + 'static,
{
    let method = tower::service_fn(move |request| {
        let reply = handler.clone()(request);
        async move { reply.await.map(tonic::Response::new) }
    });
    let route = move |request: Request| async move {
        Grpc::new(ProstCodec::<String, String>::default()).unary(method, request).await
    };
    Routes::default().into_axum_router().route(DO, post(route)).into()
}
