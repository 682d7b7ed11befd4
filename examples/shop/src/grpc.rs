//! The gRPC API of `shop.proto`.

use lameduck_grpc::Routes;
use tonic::{Code, Request, Response, Status};

pub use self::generated::orders_client::OrdersClient;
use self::generated::orders_server::{Orders, OrdersServer};
use crate::{
    Store,
    orders::{self, NewOrder, PlaceError},
    trace::TraceContext,
};

mod generated {
    use super::{PlaceReply, PlaceRequest};

    include!(concat!(env!("OUT_DIR"), "/shop.Orders.rs"));
}

/// The request of `Place`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PlaceRequest {
    /// Chosen by the caller. A repeat gets the first reply, and places nothing.
    #[prost(string, tag = "1")]
    pub idempotency_key: String,
    /// Whose account is charged.
    #[prost(string, tag = "2")]
    pub customer: String,
    /// The price.
    #[prost(int64, tag = "3")]
    pub cents: i64,
}

/// The reply of `Place`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PlaceReply {
    /// The order's number.
    #[prost(int64, tag = "1")]
    pub id: i64,
}

/// `shop.Orders`. The server adds health checking.
pub fn routes(store: Store) -> Routes {
    Routes::new(OrdersServer::new(Api(store)))
}

struct Api(Store);

#[tonic::async_trait]
impl Orders for Api {
    async fn place(&self, request: Request<PlaceRequest>) -> Result<Response<PlaceReply>, Status> {
        let trace = TraceContext::of_request(request.metadata().as_ref());
        let PlaceRequest { idempotency_key, customer, cents } = request.into_inner();
        let new = NewOrder { customer, cents };
        let order = orders::place(&self.0, &idempotency_key, new, trace).await?;
        Ok(Response::new(PlaceReply { id: order.id }))
    }
}

impl From<PlaceError> for Status {
    fn from(error: PlaceError) -> Self {
        let code = match error {
            PlaceError::Invalid(_) => Code::InvalidArgument,
            PlaceError::KeyReused => Code::AlreadyExists,
            PlaceError::Unavailable(_) => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}
