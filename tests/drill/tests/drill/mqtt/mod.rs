mod restarts;
mod traps;

use std::time::Duration;

use drill::{
    Ledger, Process, Rig,
    rigs::mqtt::{Client, Kind, Topic},
};
use lameduck_mqtt::{Consumer, Message, QoS, Subscription};

use crate::{
    promises::{self, id_in},
    support::*,
};

fn subscription(rig: &Topic) -> Subscription {
    let subscription = Subscription::connect(&rig.route.url, [rig.filter()]).qos(rig.qos);
    match rig.session() {
        Some(id) => subscription.persistent(id),
        None => subscription,
    }
}

fn id(message: &Message) -> u64 {
    id_in(message.body())
}

async fn noting(source: Subscription, seen: &Seen) -> Result<Service> {
    noting_with(source, id, seen).await
}
