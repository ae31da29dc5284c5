//! A partition's folder, which appears with its first segment.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::env::Disk;
use crate::error::{At, Result};
use crate::format::PartitionId;
use crate::model::TopicPartition;
use crate::storage::volume::{SyncDebt, Volume, if_present};

pub(crate) struct Folder {
    pub volume: Arc<Volume>,
    pub partition: PartitionId,
    pub name: TopicPartition,
    pub(super) new_files: SyncDebt,
}

impl Folder {
    pub(crate) fn new(volume: &Arc<Volume>, partition: PartitionId, topic: &Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            volume: Arc::clone(volume),
            partition,
            name: TopicPartition::sharing(Arc::clone(topic), partition.index),
            new_files: SyncDebt::default(),
        })
    }

    pub(crate) fn path(&self) -> PathBuf {
        (self.volume.layout).partition(self.partition, self.name.topic())
    }

    pub(super) fn create(&self) -> Result<()> {
        let path = self.path();
        self.volume.disk().create_dir(&path).at(&path)?;
        // Even if it was there: the run that made it may have died before syncing it.
        self.volume.new_folders.incur();
        Ok(())
    }

    /// Makes the names of its new files durable, and its own.
    pub(super) fn sync(&self) -> Result<()> {
        let volume = &self.volume;
        self.new_files.settle(|| {
            let path = self.path();
            volume.sync(&path, || match volume.disk().sync_dir(&path) {
                // Its topic has been deleted.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                result => result,
            })
        })?;
        (volume.new_folders).settle(|| volume.sync_dir(&volume.layout.partitions()))
    }

    pub(crate) fn remove(&self) -> Result<()> {
        remove_if_empty(self.volume.disk(), &self.path())
    }
}

/// Deletes a folder, unless files that are not ours remain in it.
pub(crate) fn remove_if_empty(disk: &dyn Disk, dir: &Path) -> Result<()> {
    match disk.remove_dir(dir) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        result => if_present(result, dir).map(drop),
    }
}
