use std::{fmt, sync::Arc};

use lameduck_consumer::SourceError;
use redis::Value;

/// An entry of a stream. Cloning it is cheap, and its `Debug` leaves the fields out.
#[derive(Clone)]
pub struct Entry(Arc<Inner>);

struct Inner {
    id: String,
    /// Names and values by turns.
    fields: Vec<Value>,
    deliveries: u64,
}

impl Entry {
    /// Reads a list of entries as Redis sends it. `deliveries` is asked with each id.
    pub(super) fn list(
        reply: Value,
        deliveries: impl Fn(&str) -> u64,
    ) -> Result<Vec<Self>, SourceError> {
        let entry = |value| {
            let Value::Array(parts) = value else { return None };
            let [Value::BulkString(id), Value::Array(fields)] = <[_; 2]>::try_from(parts).ok()?
            else {
                return None;
            };
            let id = String::from_utf8(id).ok()?;
            Some(Self(Arc::new(Inner { deliveries: deliveries(&id), id, fields })))
        };
        let entries = reply.into_sequence().ok();
        let entries = entries.and_then(|entries| entries.into_iter().map(entry).collect());
        entries.ok_or_else(|| "Redis sent something other than stream entries".into())
    }

    /// Its id, such as `1700000000000-0`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The value of the first field with this name.
    pub fn get(&self, field: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.fields().find(|(name, _)| *name == field.as_ref()).map(|(_, value)| value)
    }

    /// The names and values of its fields, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.fields.chunks_exact(2).filter_map(|pair| match pair {
            [Value::BulkString(name), Value::BulkString(value)] => Some((&name[..], &value[..])),
            _ => None,
        })
    }

    /// Which delivery this is, from 1. A crash or a requeue spends one, and a shutdown does not.
    pub fn deliveries(&self) -> u64 {
        self.0.deliveries
    }
}

impl lameduck_consumer::Message for Entry {
    fn name(&self) -> impl fmt::Display {
        Name(self)
    }
}

struct Name<'a>(&'a Entry);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}", self.0.id())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Entry({}, {} fields)", self.id(), self.fields().count())
    }
}
