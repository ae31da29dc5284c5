//! Wakes an instance that waits for another's commit upstream.
//!
//! Such a commit may write no record that the waiting one reads. The instances of an application are
//! in one process, but need not come from one topology, so the signal is the whole process's.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::WakeupHandle;

struct Commits {
    count: u64,
    tickets: u64,
    /// By ticket.
    waiting: BTreeMap<u64, WakeupHandle>,
}

static COMMITS: Mutex<Commits> = Mutex::new(Commits {
    count: 0,
    tickets: 0,
    waiting: BTreeMap::new(),
});

/// How many have been announced.
pub(super) fn count() -> u64 {
    COMMITS.lock().count
}

pub(super) fn announce() {
    let mut commits = COMMITS.lock();
    commits.count += 1;
    let waiting = std::mem::take(&mut commits.waiting);
    drop(commits);
    waiting.values().for_each(WakeupHandle::wakeup);
}

/// Until it is dropped, a commit wakes its handle.
pub(super) struct Watch(u64);

impl Watch {
    /// `None` if there has been a commit since [`count`] gave `seen`.
    pub(super) fn since(seen: u64, handle: WakeupHandle) -> Option<Self> {
        let mut commits = COMMITS.lock();
        (commits.count == seen).then(|| {
            commits.tickets += 1;
            let ticket = commits.tickets;
            commits.waiting.insert(ticket, handle);
            Self(ticket)
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        COMMITS.lock().waiting.remove(&self.0);
    }
}
