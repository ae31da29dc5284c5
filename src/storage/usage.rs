//! How cleaning learns which records the layers above have finished with.

use std::sync::Weak;

use super::engine::Engine;
use super::partition::Partition;
use crate::error::Result;

/// The records of a partition that someone no longer needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Finished {
    pub below: u64,
    /// Offsets under `below` that are still needed, sorted.
    pub except: Vec<u64>,
}

/// A layer that reads partitions and keeps its progress in the store.
pub(crate) trait Usage: Send + Sync {
    /// What all of its readers have finished with, or `None` if none of them reads the partition.
    ///
    /// Accepted progress counts, since the deletion is journaled behind it. The caller holds none
    /// of the engine's locks.
    fn finished(&self, partition: &Partition) -> Result<Option<Finished>>;
}

impl Engine {
    /// Has cleaning consult `usage`, for as long as it lives.
    pub(crate) fn add_usage(&self, usage: Weak<dyn Usage>) {
        self.usages.lock().push(usage);
    }
}
