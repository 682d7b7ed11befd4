use std::time::Duration;

use anyhow::Context;

use super::broker_url;
use crate::Proxy;

/// How workers reach a broker: directly, or through a proxy.
#[derive(Debug)]
pub struct Route {
    /// The URL that workers use.
    pub url: String,
    /// The broker's own URL, which the harness uses.
    pub direct: String,
    proxy: Option<Proxy>,
}

impl Route {
    /// To the broker in this environment variable. With a `round_trip`, through a proxy.
    pub async fn to(variable: &str, round_trip: Option<Duration>) -> anyhow::Result<Self> {
        let direct = broker_url(variable)?;
        let Some(round_trip) = round_trip else {
            return Ok(Self { url: direct.clone(), direct, proxy: None });
        };
        let (proxy, url) = Proxy::before(&direct, round_trip).await?;
        Ok(Self { url, direct, proxy: Some(proxy) })
    }

    /// The proxy, which it must have.
    pub fn proxy(&self) -> anyhow::Result<&Proxy> {
        self.proxy.as_ref().context("this route has no proxy")
    }
}
