use std::{fmt, ops::Deref, sync::Arc};

use lameduck_consumer::{Handback, Message};

/// A message from a [`MemoryQueue`](crate::MemoryQueue). It dereferences to what was pushed.
#[derive(Debug)]
pub struct Item<T> {
    pub(crate) number: u64,
    pub(crate) value: Arc<T>,
    pub(crate) handback: Handback,
}

impl<T> Item<T> {
    /// How many items were pushed before it.
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl<T> Clone for Item<T> {
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), ..*self }
    }
}

impl<T> Deref for Item<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + Sync + 'static> Message for Item<T> {
    fn name(&self) -> impl fmt::Display {
        format!("item {}", self.number)
    }

    fn handback(&self) -> Handback {
        self.handback
    }
}
