//! Counters and histograms, which cost nothing without the `metrics` feature.

pub(crate) use imp::Meters;

#[cfg(feature = "metrics")]
mod imp {
    use std::time::Duration;

    use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

    use crate::{Outcome, Settlement};

    pub(crate) struct Meters {
        settled: [(Outcome, Counter); 4],
        failures: Counter,
        redials: Counter,
        overflows: Counter,
        duration: Histogram,
        active: Gauge,
        failing: Gauge,
    }

    impl Meters {
        pub(crate) fn new(gate: &str) -> Self {
            let label = [("gate", gate.to_owned())];
            let settled = [
                (Outcome::Ack, "acked"),
                (Outcome::Requeue, "requeued"),
                (Outcome::DeadLetter, "dead_lettered"),
                (Outcome::GiveBack, "given_back"),
            ]
            .map(|(outcome, name)| {
                let labels = [label[0].clone(), ("outcome", name.to_owned())];
                (outcome, counter!("lameduck_messages_total", &labels))
            });
            Self {
                settled,
                failures: counter!("lameduck_handler_failures_total", &label),
                redials: counter!("lameduck_redials_total", &label),
                overflows: counter!("lameduck_messages_overflowed_total", &label),
                duration: histogram!("lameduck_handler_duration_seconds", &label),
                active: gauge!("lameduck_messages_active", &label),
                failing: gauge!("lameduck_messages_failing", &label),
            }
        }

        pub(crate) fn settled<M>(&self, batch: &[Settlement<M>]) {
            for (outcome, counter) in &self.settled {
                counter.increment(batch.iter().filter(|s| s.outcome == *outcome).count() as u64);
            }
        }

        pub(crate) fn in_hand(&self, active: usize, failing: usize) {
            self.active.set(active as f64);
            self.failing.set(failing as f64);
        }

        pub(crate) fn handled(&self, took: Duration) {
            self.duration.record(took);
        }

        pub(crate) fn failed(&self) {
            self.failures.increment(1);
        }

        pub(crate) fn redialled(&self) {
            self.redials.increment(1);
        }

        pub(crate) fn overflowed(&self, count: u64) {
            self.overflows.increment(count);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod imp {
    pub(crate) struct Meters;

    impl Meters {
        pub(crate) fn new(_gate: &str) -> Self {
            Self
        }

        pub(crate) fn settled<M>(&self, _batch: &[crate::Settlement<M>]) {}

        pub(crate) fn in_hand(&self, _active: usize, _failing: usize) {}

        pub(crate) fn handled(&self, _took: std::time::Duration) {}

        pub(crate) fn failed(&self) {}

        pub(crate) fn redialled(&self) {}

        pub(crate) fn overflowed(&self, _count: u64) {}
    }
}
