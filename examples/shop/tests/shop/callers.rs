//! A client for each API. Neither repeats a call that may have run.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use axum::http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use lameduck_grpc::Retry;
use shop::{
    grpc::{OrdersClient, PlaceRequest},
    orders::{NewOrder, Order},
};
use tonic::transport::Channel;

#[derive(Clone, Copy, Debug)]
pub enum Api {
    Http,
    Grpc,
}

/// One call. Its number gives it an idempotency key and a trace of its own.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub number: u64,
    pub api: Api,
    pub cents: i64,
}

impl Call {
    pub fn trace_id(self) -> String {
        format!("f{:031x}", self.number)
    }

    pub fn traceparent(self) -> String {
        format!("00-{}-00000000000000a1-01", self.trace_id())
    }
}

pub struct Callers {
    http: Client<HttpConnector, String>,
    http_address: SocketAddr,
    grpc: OrdersClient<Retry<Channel>>,
}

impl Callers {
    pub fn new(http_address: SocketAddr, grpc_address: SocketAddr) -> Result<Self> {
        let channel = Channel::from_shared(format!("http://{grpc_address}"))?.connect_lazy();
        let http = Client::builder(TokioExecutor::new()).build_http();
        Ok(Self { http, http_address, grpc: OrdersClient::new(Retry::new(channel)) })
    }

    pub async fn place(&self, call: Call) -> Result<Order> {
        let Call { number, cents, .. } = call;
        let (key, customer) = (format!("call-{number}"), format!("customer-{}", number % 7));
        match call.api {
            Api::Http => {
                let request = Request::post(format!("http://{}/orders", self.http_address))
                    .header("content-type", "application/json")
                    .header("idempotency-key", key)
                    .header("traceparent", call.traceparent())
                    .body(serde_json::to_string(&NewOrder { customer, cents })?)?;
                Ok(serde_json::from_str(&self.send(request, StatusCode::CREATED).await?)?)
            }
            Api::Grpc => {
                let message =
                    PlaceRequest { idempotency_key: key, customer: customer.clone(), cents };
                let mut request = tonic::Request::new(message);
                request.metadata_mut().insert("traceparent", call.traceparent().parse()?);
                let id = self.grpc.clone().place(request).await?.into_inner().id;
                Ok(Order { id, customer, cents })
            }
        }
    }

    pub async fn get(&self, address: SocketAddr, path: &str) -> Result<String> {
        let request = Request::get(format!("http://{address}{path}")).body(String::new())?;
        self.send(request, StatusCode::OK).await
    }

    async fn send(&self, request: Request<String>, expected: StatusCode) -> Result<String> {
        let (head, body) = self.http.request(request).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status == expected, "{}: {body}", head.status);
        Ok(body)
    }
}
