//! Works on the BullMQ queue `emails` at `REDIS_URL`. Stop it with Ctrl-C.

use lameduck::{Lameduck, Report};
use lameduck_bullmq::{Consumer, Context, Job, Queue, Verdict};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;

    let emails = Queue::connect(std::env::var("REDIS_URL")?, "emails");
    duck.add("emails", Consumer::new(emails).concurrency(32).handle(on_email));

    Ok(duck.run().await)
}

async fn on_email(job: Job, _cx: Context) -> anyhow::Result<Verdict> {
    let Some(to) = job.data()["to"].as_str() else {
        return Ok(Verdict::DeadLetter); // It fails for good, whatever attempts it has left.
    };
    job.set_return_value(format!("sent to {to}"));
    Ok(Verdict::Ack)
}
