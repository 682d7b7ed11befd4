//! The service: what runs, and in which order it stops.

use clap::Parser;
use lameduck::{Lameduck, Report};
use lameduck_http::Listener;
use lameduck_rabbitmq::{Consumer, Queue};
use lameduck_schedule::Schedule;
use shop::{Config, GRACE_PERIOD, Publisher, Store, charges, cleanup, grpc, http, telemetry};

#[tokio::main]
async fn main() -> anyhow::Result<Report> {
    let config = Config::parse();
    telemetry::log_to_stderr();
    let duck = Lameduck::builder().grace_period(GRACE_PERIOD).build()?; // Signals are caught now.
    telemetry::serve(config.admin_address, duck.tracker()).await?;

    let store = Store::connect(&config).await?;
    let pool = store.pool.clone();
    duck.on_close("postgres", async move { pool.close().await });
    let publisher = Publisher::new(&config)?;
    duck.on_close("publisher", publisher.clone().close());

    // The APIs serve through the notice, and then finish the calls that they have.
    let listener = Listener::bind(config.http_address).await?;
    duck.add("http", lameduck_http::Server::new(listener, http::routes(store.clone())));
    let listener = Listener::bind(config.grpc_address).await?;
    duck.add("grpc", lameduck_grpc::Server::new(listener, grpc::routes(store.clone())));

    // The relay stops after them, so it publishes what their last calls wrote.
    let relay = store.outbox.relay(store.pool.clone()).publish(|row| publisher.publish(row));
    duck.add("relay", relay).after("http").after("grpc");

    // These two take no new work from the signal on. What is left goes to the other replicas.
    let consumer = Consumer::new(Queue::connect(&config.amqp_url, &config.charges_queue));
    let consumer = consumer.concurrency(8).span(charges::span).state(store.clone());
    duck.add("charges", consumer.handle(charges::charge));
    let schedule = Schedule::cron("@hourly", "UTC").at_start().state(store);
    duck.add("cleanup", schedule.handle(cleanup::delete_old_orders));

    Ok(duck.run().await) // The exit code is 0 only if nothing was cut.
}
