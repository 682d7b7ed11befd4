//! Serves a slow page and an endless stream: `curl 127.0.0.1:8080/slow`. Stop it with Ctrl-C.

use std::time::Duration;

use axum::{Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use lameduck::{Lameduck, Report};
use lameduck_http::{Context, Listener, Probes, Server};
use tokio::time::sleep;

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    let app = Router::new().route("/slow", get(slow)).route("/ticks", get(ticks));
    duck.add("api", Server::new(Listener::bind("127.0.0.1:8080").await?, app));
    Probes::new(duck.tracker()).serve(Listener::bind("127.0.0.1:8081").await?)?;

    Ok(duck.run().await)
}

async fn slow() -> &'static str {
    sleep(Duration::from_secs(5)).await; // The exit waits for this.
    "done\n"
}

async fn ticks(cx: Context) -> Body {
    let ticks = stream::repeat(()).then(async |()| {
        sleep(Duration::from_secs(1)).await;
        anyhow::Ok("tick\n")
    });
    Body::from_stream(ticks.take_until(cx.stopping().cancelled_owned()))
}
