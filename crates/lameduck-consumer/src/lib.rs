#![doc = include_str!("../README.md")]

mod backoff;
mod book;
mod broadcast;
mod consumer;
mod context;
mod driver;
mod engine;
mod feed;
mod gate;
mod handler;
mod meters;
mod options;
mod pace;
mod prefix;
mod source;
mod stream;
mod tls;
mod watermark;
mod worker;

pub use broadcast::Broadcast;
pub use consumer::Consumer;
pub use context::Context;
pub use feed::{Feed, Lane, LaneId, Settling};
pub use gate::ConsumerGate;
pub use handler::Verdict;
pub use prefix::Prefix;
pub use source::{Handback, Message, Outcome, Session, Settlement, Source, SourceError};
pub use stream::{Deliveries, Delivery};
pub use watermark::Watermark;

/// Shared with lameduck's own gates. Not a stable interface.
#[doc(hidden)]
pub mod plumbing {
    pub use crate::{
        backoff::Backoff,
        options::{LONGEST, within},
        tls::is_tls_mismatch,
    };
}
