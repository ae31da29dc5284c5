//! Checkpoints: moves what the journal holds into segments, so that its files can be recycled.
//!
//! Writers carry on meanwhile. The two copies are always replaced whole, by renaming.

use std::path::PathBuf;

use super::chores::Chores;
use super::engine::Engine;
use super::layout::{Layout, draft_of};
use super::volume::{Volume, if_present, read_whole};
use crate::env::{Access, Disk};
use crate::error::{At, Error, Result};
use crate::format::checkpoint::{Checkpoint, Unreadable};

impl Engine {
    /// Returns once every record accepted so far is in a synced segment that recovery keeps.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        self.check_writable()?;
        self.take_checkpoint(&mut *self.lock_chores()?)
    }

    pub(super) fn take_checkpoint(&self, chores: &mut Chores) -> Result<()> {
        let result = self
            .volume
            .telemetry
            .time_checkpoint(self.env(), || self.try_checkpoint(chores));
        self.ledger.lock().is_behind = result.is_err();
        result
    }

    fn try_checkpoint(&self, chores: &mut Chores) -> Result<()> {
        let replay_from = {
            let mut ledger = self.ledger.lock();
            if ledger.journal.accepted() <= ledger.checkpointed && !ledger.is_behind {
                return Ok(());
            }
            ledger.ripe.clear();
            ledger.direct_bytes = 0;
            ledger.journal.end()
        };
        self.write_all_tails()?;

        let (checkpoint, grown) = {
            let (ledger, catalog) = (self.ledger.lock(), self.catalog.read());
            let (topics, grown) = catalog.image();
            let checkpoint = Checkpoint {
                store: self.volume.id,
                number: chores.checkpoint_number + 1,
                replay_from,
                taken_at: ledger.journal.end().sequence,
                next_topic: catalog.next_topic,
                topics,
            };
            (checkpoint, grown)
        };
        grown.iter().try_for_each(|stored| stored.segment.sync())?;
        self.sync_through(checkpoint.taken_at)?;
        // A failed attempt may leave one copy behind, which the next must outrank.
        chores.checkpoint_number = checkpoint.number;
        save(&self.volume, &checkpoint)?;

        let surplus = {
            let mut ledger = self.ledger.lock();
            ledger.checkpointed = replay_from.sequence;
            ledger.checkpoints += 1;
            ledger.journal.recycle(replay_from.sequence)
        };
        let indexed = grown.iter().map(|stored| {
            stored.segment.note_checkpointed(stored.meta.len);
            stored.segment.save_indexes(stored.meta.len)
        });
        let removed = surplus.into_iter().map(|file| file.remove(&self.volume));
        for error in indexed.chain(removed).filter_map(Result::err) {
            tracing::warn!(%error, "a checkpoint is complete, but left an index or a spare file untidy");
        }
        tracing::debug!(
            number = checkpoint.number,
            segments = grown.len(),
            "checkpoint"
        );
        Ok(())
    }
}

pub(super) fn save(volume: &Volume, checkpoint: &Checkpoint) -> Result<()> {
    let (disk, layout) = (volume.disk(), &volume.layout);
    let bytes = (checkpoint.encode().map_err(std::io::Error::other)).at(&layout.root)?;
    for path in layout.checkpoints() {
        let draft = draft_of(&path);
        // A failure here, even of the sync, touches nothing but the draft.
        let replace = || {
            let file = disk.open(&draft, Access::Create)?;
            file.set_len(0)?;
            file.write_at(&bytes, 0)?;
            file.sync()?;
            drop(file);
            disk.rename(&draft, &path)
        };
        if let Err(error) = replace() {
            if_present(disk.remove_file(&draft), &draft)?;
            return Err(error).at(&path);
        }
    }
    volume.sync_dir(&layout.root)
}

/// How the other copy of a checkpoint compares with the one in use.
#[derive(PartialEq)]
pub(super) enum OtherCopy {
    Same,
    OlderOrMissing,
    /// It may be newer, and a later attempt may be able to read it.
    Unreadable(PathBuf),
}

/// The newer readable copy. `None` if neither file exists.
pub(super) fn load(disk: &dyn Disk, layout: &Layout) -> Result<Option<(Checkpoint, OtherCopy)>> {
    let (mut copies, mut failure) = (Vec::new(), None);
    for path in layout.checkpoints() {
        match read_whole(disk, &path).map(|bytes| bytes.map(|bytes| Checkpoint::decode(&bytes))) {
            Ok(None) => {}
            Ok(Some(Ok(checkpoint))) => copies.push(checkpoint),
            Ok(Some(Err(Unreadable::Version(found)))) => {
                return Err(Error::UnsupportedFormat { found });
            }
            Ok(Some(Err(Unreadable::Damaged))) => {
                let reason = "no copy of the checkpoint is readable";
                failure = Some((Error::damaged(&path, reason), path));
            }
            Err(error) => failure = Some((error, path)),
        }
    }
    let other = match (copies.as_slice(), failure) {
        ([], Some((error, _))) => return Err(error),
        (_, Some((_, path))) => OtherCopy::Unreadable(path),
        ([a, b], None) if a.number == b.number => OtherCopy::Same,
        _ => OtherCopy::OlderOrMissing,
    };
    let newest = copies.into_iter().max_by_key(|copy| copy.number);
    Ok(newest.map(|checkpoint| (checkpoint, other)))
}
