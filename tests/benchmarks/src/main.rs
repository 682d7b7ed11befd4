//! Measures lameduck beside its peers. Arguments choose rows by the start of their names.
//!
//! It ends with one line per row, `ROW RATIO`: the median, over alternating rounds, of lameduck's
//! rate divided by the best peer's.

mod broker;
mod bullmq;
mod case;
mod engine;
mod guard;
mod kafka;
mod mqtt;
mod nats;
mod outbox;
mod rabbitmq;
mod race;
mod redis;
mod servers;
mod slow;
mod wide;
mod workload;

use std::process::ExitCode;

fn main() -> ExitCode {
    drill::main(async || {
        let mut bench = race::Bench::new(std::env::args().skip(1).collect());
        guard::rows(&mut bench).await?;
        engine::rows(&mut bench).await?;
        servers::rows(&mut bench).await?;
        kafka::rows(&mut bench).await?;
        mqtt::rows(&mut bench).await?;
        rabbitmq::rows(&mut bench).await?;
        outbox::rows(&mut bench).await?;
        bullmq::rows(&mut bench).await?;
        nats::rows(&mut bench).await?;
        redis::rows(&mut bench).await?;
        bench.worst_of("slow-handler");
        wide::rows(&mut bench).await?;
        bench.finish()
    })
}
