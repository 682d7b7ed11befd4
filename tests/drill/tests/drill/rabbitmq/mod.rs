mod faults;
mod restarts;
mod timeout;
mod traps;
mod usage;

use std::time::Duration;

use drill::{
    Ledger, Process, Rig, Signal,
    rigs::{
        Leftovers,
        rabbitmq::{Kind, Queue as Rigged},
    },
};
use lameduck_rabbitmq::{
    Consumer, Context, Message, Queue, Verdict,
    lapin::{Connection, types::AMQPValue},
};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{
    promises::{self, Adapter, id_in},
    support::*,
};

/// A memory alarm stops every publisher on the broker, so its test runs alone.
static BROKER: RwLock<()> = RwLock::const_new(());

pub async fn share_broker() -> RwLockReadGuard<'static, ()> {
    BROKER.read().await
}

fn consumer(rig: &Rigged) -> Consumer<Queue> {
    Consumer::new(Queue::connect(&rig.url, &rig.name))
}

fn id(message: &Message) -> u64 {
    id_in(message.body())
}

/// A handler that is still running when the shutdown begins.
async fn finish_during_the_drain<S>(_: Message, cx: Context<S>) -> Result<()> {
    cx.stopping().cancelled().await;
    Ok(())
}

fn waiting(waiting: u64) -> Leftovers {
    Leftovers { waiting, dead_lettered: 0 }
}
