//! Answers each line in capitals: `nc 127.0.0.1 7000`. Stop it with Ctrl-C.

use lameduck::{Lameduck, Report};
use lameduck_tcp::{Context, Listener, Server, codec::LinesCodec};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    let server = Server::new(Listener::bind("127.0.0.1:7000").await?, LinesCodec::new(), shout)
        .goodbye("BYE".to_owned()) // What is unanswered by then never ran.
        .refusal(|_| "TRY A PEER".to_owned());
    duck.add("shout", server);

    Ok(duck.run().await)
}

async fn shout(line: String, _cx: Context) -> anyhow::Result<Option<String>> {
    Ok(Some(line.to_uppercase()))
}
