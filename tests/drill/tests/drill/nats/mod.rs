mod core;
mod jetstream;

use std::time::Duration;

use drill::{Drill, Ledger, Load, Process, Rig, rigs::nats::GROUP};
use lameduck_nats::{Consumer, Verdict, async_nats};

use crate::{
    promises::{self, Adapter, as_user, id_in},
    support::*,
};

const PROXIED: Option<Duration> = Some(Duration::ZERO);
