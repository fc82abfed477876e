//! Counts the connections. Anybody can open them, so when there is no room, the one that has been unused for longest goes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

const MAX_CONNECTIONS: usize = 2048;

#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    in_use: usize,
    /// Those that have no request with a good token, in the order in which they came to be so.
    unused: BTreeMap<u64, Arc<Notify>>,
    last_number: u64,
}

pub struct Connection {
    all: Connections,
    eviction: Arc<Notify>,
    /// Its latest key in `unused`.
    number: AtomicU64,
}

/// Keeps a connection from being evicted.
pub struct InUse(Arc<Connection>);

impl Connections {
    /// `None` if every one is in use.
    pub fn admit(&self) -> Option<Arc<Connection>> {
        let mut table = self.table();
        if table.in_use + table.unused.len() >= MAX_CONNECTIONS {
            table.unused.pop_first()?.1.notify_one();
        }
        let connection = Connection { all: self.clone(), eviction: Arc::default(), number: AtomicU64::new(0) };
        table.list_as_unused(&connection);
        Some(Arc::new(connection))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn list_as_unused(&mut self, connection: &Connection) {
        self.last_number += 1;
        self.unused.remove(&connection.number.swap(self.last_number, Relaxed));
        self.unused.insert(self.last_number, connection.eviction.clone());
    }
}

impl Connection {
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }

    pub fn begin_use(self: Arc<Self>) -> InUse {
        let mut table = self.all.table();
        table.unused.remove(&self.number.load(Relaxed));
        table.in_use += 1;
        drop(table);
        InUse(self)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.table().unused.remove(self.number.get_mut());
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut table = self.0.all.table();
        table.in_use -= 1;
        table.list_as_unused(&self.0);
    }
}
