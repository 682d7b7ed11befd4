//! Serves `tests/clients/work.proto` and health on 127.0.0.1:50051. Stop it with Ctrl-C.

use lameduck::{Lameduck, Report};
use lameduck_grpc::{
    Context, Listener, Server,
    tonic::{Request, Status},
};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    // With generated code, this is `Routes::new(WorkServer::new(..))`.
    let routes = worker::servers::grpc_method(shout);
    duck.add("api", Server::new(Listener::bind("127.0.0.1:50051").await?, routes));

    Ok(duck.run().await)
}

async fn shout(request: Request<String>) -> Result<String, Status> {
    if let Some(cx) = request.extensions().get::<Context>() {
        cx.spawn(async { /* write the audit record: the exit waits for it */ });
    }
    Ok(request.get_ref().to_uppercase())
}
