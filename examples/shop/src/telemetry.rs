//! Logs, probes and metrics.

use std::{
    io::{IsTerminal, stderr},
    net::SocketAddr,
    time::Duration,
};

use anyhow::Context;
use axum::routing::get;
use lameduck::Tracker;
use lameduck_http::Probes;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

const BUCKETS_IN_SECONDS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Logs at `info`, or as `RUST_LOG` says.
pub fn log_to_stderr() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy());
    logs.with_writer(stderr).with_ansi(stderr().is_terminal()).init();
}

/// Serves `/readyz`, `/livez` and `/metrics`. This is no gate, so it answers until the exit.
///
/// Call it before the gates start, which is when they register their metrics.
pub async fn serve(address: SocketAddr, tracker: Tracker) -> anyhow::Result<()> {
    let metrics = PrometheusBuilder::new().set_buckets(BUCKETS_IN_SECONDS)?.install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));

    // Readiness does not check the database: its outage would take every replica out at once.
    let probes = Probes::new(tracker).router();
    let routes = probes.route("/metrics", get(async move || metrics.render()));
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// Without this, the samples of a histogram pile up for as long as nobody scrapes it.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        metrics.run_upkeep();
    }
}
