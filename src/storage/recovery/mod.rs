//! Opening a folder: the checkpoint, then the journal behind it.
//!
//! | The folder has | Then |
//! |---|---|
//! | no checkpoint, and no data | it is a new store |
//! | no checkpoint, but data | `Damaged` |
//! | a bad frame that a mark or the checkpoint proves was synced | `Damaged` |
//! | any other bad frame, or one whose records are not in their segment | the journal ends there |
//! | segment bytes or files that nothing records | they are leftovers, and go |
//! | a segment that is shorter than recorded, or missing | reading it is `Corrupt` |
//!
//! Nothing is changed until all has been read and judged, and each change is safe to repeat, so a
//! crash during recovery is just another crash.

mod founding;
mod replay;
mod scan;
mod sweep;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint::{self, OtherCopy};
use super::engine::Engine;
use super::journal::Journal;
use super::layout::Layout;
use super::ledger::Ledger;
use super::volume::Volume;
use crate::env::{Access, Env, FolderLock};
use crate::error::{At, Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::model::Config;

/// What opening the broker had to do. After a clean close it is all empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recovery {
    /// How many writes were replayed from the journal.
    pub replayed_writes: u64,
    /// Segment files that were cut back to what is recorded, with the bytes that each lost.
    /// Any acknowledged records in those bytes were replayed.
    pub trimmed_files: Vec<(PathBuf, u64)>,
    /// Leftover files that were deleted.
    pub removed_files: Vec<PathBuf>,
    /// Segment files that are missing or too short. Reading their offsets gives
    /// [`Error::Corrupt`].
    pub damaged_files: Vec<PathBuf>,
    /// Whether one copy of the checkpoint was missing, damaged or out of date.
    pub restored_checkpoint_copy: bool,
}

pub(super) fn open(
    env: Arc<dyn Env>,
    dir: &Path,
    config: Config,
) -> Result<(Arc<Engine>, Box<dyn FolderLock>)> {
    let layout = Layout { root: dir.into() };
    founding::create_folder(env.disk(), dir)?;
    let lock = env.disk().lock(&layout.lock()).at(dir)?;
    let lock = lock.ok_or_else(|| Error::Locked { dir: dir.into() })?;

    let found = checkpoint::load(env.disk(), &layout)?;
    let id = found
        .as_ref()
        .map_or_else(|| founding::new_id(&*env), |(found, _)| found.store);
    let volume = Volume::new(env, layout, config, id, Access::Write);
    let (checkpoint, other_copy) = match found {
        Some(found) => found,
        None => (founding::found(&volume)?, OtherCopy::Same),
    };
    let engine = recover(volume, &checkpoint, other_copy)?;
    Ok((engine, lock))
}

fn recover(
    volume: Arc<Volume>,
    checkpoint: &Checkpoint,
    other_copy: OtherCopy,
) -> Result<Arc<Engine>> {
    let mut scan = scan::Scan::read(&volume, checkpoint)?;
    scan.check_whole()?;
    let replayed = replay::replay(&volume, checkpoint, &mut scan)?;

    let copies_agree = other_copy == OtherCopy::Same;
    if let OtherCopy::Unreadable(path) = other_copy {
        // Were a later open to read it, it might count on segment bytes that the sweep cuts off.
        volume.disk().remove_file(&path).at(&path)?;
    }
    // The last run may have died between renaming a file and syncing its folder.
    volume.sync_dir(&volume.layout.root)?;
    volume.sync_dir(&volume.layout.journal())?;
    scan.write_unproven_again()?;

    let journal = Journal::resume(&volume, scan.into_chain());
    let mut ledger = Ledger::new(journal, checkpoint.replay_from.sequence);
    ledger.referenced = replayed.unproven_segments;
    // The next record then waits for a checkpoint, which writes both copies.
    ledger.is_behind = !copies_agree;
    let engine = Engine::new(volume, replayed.catalog, ledger, checkpoint.number);

    if !engine.is_buffered() {
        engine.flush()?;
    }
    let may_delete = match replayed.dropped_files {
        true => engine.prove(engine.accepted()),
        false => Ok(()),
    };
    let mut recovery = sweep::sweep(&engine, may_delete)?;
    recovery.replayed_writes = replayed.frames;
    recovery.restored_checkpoint_copy = !copies_agree;
    if recovery != Recovery::default() {
        tracing::info!(?recovery, "recovered");
    }
    engine.recovery.get_or_init(|| recovery);
    Ok(engine)
}
