//! Makes a new store. It exists once its checkpoint does; until then an attempt can be repeated.

use std::io::ErrorKind;
use std::path::Path;

use crate::env::{Disk, Env};
use crate::error::{At, Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::frame::{MARK_BYTES, Point};
use crate::format::{Sequence, StoreId, TopicId};
use crate::storage::checkpoint;
use crate::storage::journal::{Growth, JournalFile};
use crate::storage::layout::{parse_journal_name, parse_partition_name};
use crate::storage::volume::{Volume, if_present};

/// Creates a folder and any that are missing above it.
pub(crate) fn create_folder(disk: &dyn Disk, dir: &Path) -> Result<()> {
    match (disk.create_dir(dir), dir.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            create_folder(disk, parent)?;
            disk.create_dir(dir).at(dir)
        }
        (result, _) => result.at(dir),
    }
}

pub(super) fn new_id(env: &dyn Env) -> StoreId {
    // Recovery searches the journal for the id, which would be slow if it looked like zeros.
    StoreId(env.random() | 0x0101_0101_0101_0101)
}

pub(super) fn found(volume: &Volume) -> Result<Checkpoint> {
    let layout = &volume.layout;
    if holds_data(volume)? {
        let [path, _] = layout.checkpoints();
        return Err(Error::damaged(
            &path,
            "it is missing, though the folder holds data",
        ));
    }
    create_folder(volume.disk(), &layout.journal())?;
    create_folder(volume.disk(), &layout.partitions())?;
    sync_path(volume)?;

    let Growth { number, len, step } = Growth::first(volume.config.journal_bytes);
    JournalFile::create(volume, number, len, step)?;
    let checkpoint = Checkpoint {
        store: volume.id,
        number: 1,
        replay_from: Point {
            sequence: Sequence(0),
            file: number,
            file_bytes: len,
            position: 0,
            salt: volume.env.random() as u32,
        },
        taken_at: Sequence(0),
        next_topic: TopicId(1),
        topics: Vec::new(),
    };
    checkpoint::save(volume, &checkpoint)?;
    Ok(checkpoint)
}

/// Syncs the store's folder and those above it, any of which may be new.
fn sync_path(volume: &Volume) -> Result<()> {
    let root = &volume.layout.root;
    volume.disk().sync_dir(root).at(root)?;
    for dir in root.ancestors().skip(1) {
        match volume.disk().sync_dir(dir) {
            // We cannot have made an entry in a folder that is closed to us, or that cannot change.
            Err(error)
                if [
                    ErrorKind::PermissionDenied,
                    ErrorKind::InvalidInput,
                    ErrorKind::ReadOnlyFilesystem,
                ]
                .contains(&error.kind()) =>
            {
                break;
            }
            result => result.at(dir)?,
        }
    }
    Ok(())
}

fn holds_data(volume: &Volume) -> Result<bool> {
    let list = |dir: &Path| if_present(volume.disk().list(dir), dir).map(Option::unwrap_or_default);
    for name in list(&volume.layout.journal())? {
        if let Some(number) = parse_journal_name(&name) {
            let head = JournalFile::open(volume, number)?.read(0, MARK_BYTES as u64)?;
            if number > 0 || head.iter().any(|&byte| byte != 0) {
                return Ok(true);
            }
        }
    }
    let partitions = list(&volume.layout.partitions())?;
    Ok(partitions
        .iter()
        .any(|name| parse_partition_name(name).is_some()))
}
