mod pubsub;
mod stream;

use std::time::Duration;

use drill::{
    Ledger, Process, Rig,
    rigs::redis::{GROUP, SERVERS},
};
use lameduck_redis::Consumer;

use crate::{
    promises::{self, Adapter, as_user, id_in},
    support::*,
};

const REDIS: &str = SERVERS[0];
const PROXIED: Option<Duration> = Some(Duration::ZERO);
