//! Charges an account at `DATABASE_URL` once for each message in the queue `orders` at `AMQP_URL`,
//! however often it is delivered. Stop it with Ctrl-C.

use std::env;

use lameduck::{Lameduck, Report};
use lameduck_postgres::{Idempotency, sqlx};
use lameduck_rabbitmq::{Consumer, Context, Message, Queue, Verdict};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    tracing_subscriber::fmt::init();
    let duck = Lameduck::from_env()?;
    let pool = sqlx::PgPool::connect(&env::var("DATABASE_URL")?).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS charges (cents bigint)").execute(&pool).await?;
    let keys = Idempotency::new(pool.clone(), "idempotency_keys")?;
    keys.migrate().await?;

    let orders = Queue::connect(env::var("AMQP_URL")?, "orders");
    duck.add("orders", Consumer::new(orders).state(keys).handle(charge));
    duck.on_close("postgres", async move { pool.close().await });

    Ok(duck.run().await)
}

async fn charge(order: Message, cx: Context<Idempotency>) -> anyhow::Result<Verdict> {
    let Some(id) = order.properties().message_id() else { return Ok(Verdict::DeadLetter) };
    let charged = cx.state().once("charge", id.as_str(), async |tx| {
        sqlx::query("INSERT INTO charges VALUES (250)").execute(tx).await?;
        anyhow::Ok(())
    });
    charged.await.map(|()| Verdict::Ack)
}
