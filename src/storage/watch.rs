//! How the layers above hear of a change without being called by name.

use std::mem;
use std::sync::Weak;
use std::task::Waker;

use crate::env::sync::{AtomicBool, Mutex, Ordering};

/// Something that waits for a change.
pub(crate) trait Watcher: Send + Sync {
    /// Runs on the thread that made the change. That thread holds none of the engine's locks, but
    /// may hold its own layer's, so only set a flag and wake someone.
    fn wake(&self);
}

impl Watcher for Waker {
    fn wake(&self) {
        self.wake_by_ref();
    }
}

#[derive(Default)]
pub(super) struct Watchers {
    list: Mutex<Vec<Weak<dyn Watcher>>>,
    /// Spares the lock while nobody waits.
    any: AtomicBool,
}

impl Watchers {
    /// Look at the watched state after this, not only before.
    pub(super) fn add(&self, watcher: Weak<dyn Watcher>) {
        let mut list = self.list.lock();
        list.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&watcher));
        list.push(watcher);
        self.any.store(true, Ordering::SeqCst);
    }

    /// Wakes each watcher, and forgets it.
    #[inline]
    pub(super) fn wake_once(&self) {
        if self.any.load(Ordering::SeqCst) {
            let mut list = self.list.lock();
            self.any.store(false, Ordering::SeqCst);
            let watchers = mem::take(&mut *list);
            drop(list);
            wake(&watchers);
        }
    }

    /// Wakes each watcher, and keeps it for the next change.
    pub(super) fn wake_and_keep(&self) {
        let watchers = self.list.lock().clone();
        wake(&watchers);
    }
}

fn wake(watchers: &[Weak<dyn Watcher>]) {
    (watchers.iter().filter_map(Weak::upgrade)).for_each(|watcher| watcher.wake());
}
