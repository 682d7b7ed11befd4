use std::{collections::BTreeMap, sync::Mutex};

use tokio::task::{AbortHandle, JoinHandle};

use super::Guard;
use crate::lock;

/// The tasks spawned under one label, kept so that the deadline can abort them.
#[derive(Default)]
pub(super) struct Tasks(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    next_id: u64,
    running: BTreeMap<u64, Option<AbortHandle>>,
    aborted: bool,
}

/// Lives inside the task, and removes its entry however the task ends.
struct Registration {
    tasks: &'static Tasks,
    id: u64,
    _guard: Guard,
}

impl Tasks {
    pub(super) fn spawn<F>(&'static self, guard: Guard, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        // The entry comes first, since the task can end before `spawn` returns.
        let id = lock(&self.0).reserve();
        let registration = Registration { tasks: self, id, _guard: guard };
        let task = tokio::spawn(async move {
            let _registration = registration;
            future.await
        });

        let mut registry = lock(&self.0);
        if registry.aborted {
            drop(registry);
            task.abort();
        } else if let Some(entry) = registry.running.get_mut(&id) {
            *entry = Some(task.abort_handle());
        }
        task
    }

    /// Aborts every task, and any that is spawned from now on.
    pub(super) fn abort(&self) {
        let running = {
            let mut registry = lock(&self.0);
            registry.aborted = true;
            std::mem::take(&mut registry.running)
        };
        running.into_values().flatten().for_each(|task| task.abort());
    }

    pub(super) fn reopen(&self) {
        lock(&self.0).aborted = false;
    }
}

impl Registry {
    fn reserve(&mut self) -> u64 {
        self.next_id += 1;
        self.running.insert(self.next_id, None);
        self.next_id
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.tasks.0).running.remove(&self.id);
    }
}
