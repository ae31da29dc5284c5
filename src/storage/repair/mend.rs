//! Gathers all that can be read of one partition into sound segments.
//!
//! Sound segments stay as they are. The good blocks of damaged ones, and the tail, are written to
//! segments of a new generation. *Strays*, the files and bytes that nothing lists, may be leftovers
//! with records that were since deleted, so they count only for offsets that are otherwise lost.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Loss;
use super::history::Doubt;
use super::offsets::Offsets;
use super::rewriter::Rewriter;
use crate::env::{Access, Disk};
use crate::error::{At, Result};
use crate::format::checkpoint::{PartitionImage, Period, SegmentId, SegmentMeta};
use crate::storage::inspection::{Damage, damaged_stretches};
use crate::storage::layout::{LOG, parse_segment_name};
use crate::storage::partition::Partition;
use crate::storage::segment::{Segment, Stored, Survey};
use crate::storage::volume::names_in;

pub(super) struct Mending {
    pub damage: Vec<Damage>,
    partition: Arc<Partition>,
    doubt: Option<Doubt>,
    kept: Vec<Stored>,
    /// Segments to take good blocks from.
    sources: Vec<Stored>,
    /// Offsets that no kept segment accounts for, and that may have had records.
    wanted: Offsets,
    /// Where the records that are known to have existed end.
    end: u64,
    logs: Vec<(SegmentId, PathBuf)>,
}

impl Mending {
    /// Reads every segment, and changes nothing.
    pub(super) fn survey(partition: &Arc<Partition>, doubt: Option<Doubt>) -> Result<Self> {
        let folder = &partition.folder;
        let mut mending = Self {
            damage: Vec::new(),
            partition: Arc::clone(partition),
            doubt,
            kept: Vec::new(),
            sources: Vec::new(),
            wanted: Offsets::default(),
            end: partition.accepted_end(),
            logs: logs_in(folder.volume.disk(), &folder.path())?,
        };
        if let Some(doubt) = doubt {
            let is_open_ended = doubt.slack > 0 || doubt.is_total;
            let end = if is_open_ended { u64::MAX } else { mending.end };
            mending.wanted.add(doubt.from..end);
        }
        for stored in partition.segments() {
            let survey = Survey::of(&stored)?;
            (mending.damage).extend(damaged_stretches(partition, &stored, &survey));
            if survey.damage.is_empty() {
                mending.keep(stored);
            } else {
                // Its good blocks account for their offsets, and for the gaps between them.
                mending.wanted.remove(offsets_of(&stored.meta));
                (survey.damage.into_iter()).for_each(|lost| mending.wanted.add(lost));
                mending.sources.push(stored);
            }
        }
        mending.wanted.remove(0..partition.start());
        Ok(mending)
    }

    fn keep(&mut self, stored: Stored) {
        self.wanted.remove(offsets_of(&stored.meta));
        self.kept.push(stored);
    }

    /// Writes and syncs the new segments. Notes what is lost, and the files that no longer count.
    pub(super) fn rewrite(
        mut self,
        lost: &mut Vec<Loss>,
        dropped: &mut Vec<PathBuf>,
    ) -> Result<PartitionImage> {
        let strays = self.adopt_strays()?;
        let is_total = self.doubt.is_some_and(|doubt| doubt.is_total);
        let generations = self.logs.iter().map(|(id, _)| id.generation);
        let listed = (self.sources.iter()).map(|stored| stored.meta.id.generation);
        let generation = generations
            .chain(listed)
            .max()
            .unwrap_or(0)
            .saturating_add(1);
        let mut rewriter = Rewriter::new(&self.partition, generation, &self.kept, self.wanted);
        // Without a checkpoint the journal is read from further back, and has records that
        // compaction has since removed.
        let kept_ends = self.kept.iter().map(|stored| stored.meta.end);
        let tail_from = kept_ends.filter(|_| is_total).max().unwrap_or(0);
        rewriter.copy(&self.sources, &strays, tail_from)?;
        let (mut segments, mut missing) = rewriter.finish()?;

        segments.extend(self.kept);
        segments.sort_by_key(|stored| stored.meta.id);
        for Stored { meta, segment } in &segments {
            if segment.checkpointed_bytes() < meta.len {
                segment.distrust(meta.len..meta.len);
                segment.sync()?;
            }
        }
        let segments: Vec<_> = segments.iter().map(|stored| stored.meta).collect();
        let is_listed = |id| segments.binary_search_by_key(id, |meta| meta.id).is_ok();
        let unlisted = self.logs.iter().filter(|(id, _)| !is_listed(id));
        dropped.extend(unlisted.map(|(_, path)| path.clone()));

        let mut start = self.partition.start();
        if is_total {
            // Retention has most likely taken what lay before the first file.
            let first = self.logs.first().map(|(id, _)| id.base);
            let first = first
                .into_iter()
                .chain(segments.first().map(|meta| meta.id.base));
            start = start.max(first.min().unwrap_or(0));
        }
        let end = (self.end.max(start)).max(segments.last().map_or(0, |meta| meta.end));
        let stored_end = end.saturating_add(self.doubt.map_or(0, |doubt| doubt.slack));
        missing.remove(0..start);
        missing.remove(end..u64::MAX);
        let certain = missing
            .ranges()
            .iter()
            .map(|range| (range.clone(), !is_total));
        let losses = certain.chain([(end..stored_end, false)]);
        lost.extend(
            losses
                .filter(|(offsets, _)| !offsets.is_empty())
                .map(|(offsets, certain)| Loss {
                    partition: self.partition.name().clone(),
                    offsets,
                    certain,
                }),
        );
        Ok(PartitionImage {
            start,
            stored_end,
            segments,
        })
    }

    /// Keeps the strays that are sound and wanted whole. Returns those that are of some use.
    fn adopt_strays(&mut self) -> Result<Vec<Stored>> {
        let mut useful = Vec::new();
        for (id, path) in self.logs.clone() {
            if !self.wanted.overlaps(&(id.base..u64::MAX)) {
                break;
            }
            let Some(mut stray) = self.stray(id, &path)? else {
                continue;
            };
            let survey = Survey::of_blocks(&stray, SegmentMeta::empty(id))?;
            let (appended, is_sound) = (stray.meta.appended, survey.damage.is_empty());
            let reach = survey.reach(stray.meta.len);
            if is_sound {
                stray.meta = survey.sound;
                stray.meta.appended = appended;
            }
            if !self.wanted.overlaps(&(id.base..reach)) {
                continue;
            }
            if self.wanted.contains(reach - 1) {
                self.end = self.end.max(reach);
            }
            match is_sound && self.wanted.covers(&offsets_of(&stray.meta)) {
                true => self.keep(stray),
                false => useful.push(stray),
            }
        }
        Ok(useful)
    }

    /// All of a file, if it has more than is listed.
    fn stray(&self, id: SegmentId, path: &Path) -> Result<Option<Stored>> {
        let (folder, mut meta) = (&self.partition.folder, SegmentMeta::empty(id));
        let file = folder.volume.disk().open(path, Access::Read).at(path)?;
        let listed_bytes = self.partition.segment(&meta).meta.len;
        (meta.len, meta.end) = (file.len().at(path)?, u64::MAX);
        // Retention then counts from today, and so deletes nothing early.
        meta.appended = Period::at(folder.volume.env.wall_millis());
        let segment = Segment::new(folder, id);
        Ok((meta.len > listed_bytes).then_some(Stored { meta, segment }))
    }
}

impl Survey {
    /// Where the records of a file of `len` bytes end, at the most. Each takes at least a byte.
    fn reach(&self, len: u64) -> u64 {
        match self.damage.last() {
            Some(last) if last.end == u64::MAX => last.start.saturating_add(len - self.sound.len),
            last => self.sound.end.max(last.map_or(0, |last| last.end)),
        }
    }
}

pub(super) fn offsets_of(meta: &SegmentMeta) -> Range<u64> {
    meta.id.base..meta.end
}

/// The `.log` files in a partition's folder, in order.
pub(super) fn logs_in(disk: &dyn Disk, folder: &Path) -> Result<Vec<(SegmentId, PathBuf)>> {
    let names = names_in(disk, folder)?;
    let log = |name: &String| Some((parse_segment_name(name)?, folder.join(name)));
    let mut logs: Vec<_> = (names
        .iter()
        .filter(|name| name.ends_with(LOG))
        .filter_map(log))
    .collect();
    logs.sort();
    Ok(logs)
}
