//! Writes a topic as Kafka's partition folders, and its groups' offsets as CSV. Nothing is
//! overwritten, and a folder gets its name only once it is complete and synced.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::batch::Builder;
use super::folder::segment_name;
use super::{Codec, Progress};
use crate::error::At;
use crate::user_files::sync_folder;
use crate::{Broker, Error, Messages, PartitionDescription, Result, TopicPartition};

/// Kafka's default.
const SEGMENT_BYTES: u64 = 1 << 30;
const READ_RECORDS: usize = 4096;

/// What [`export`] wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// How many records, over all partitions.
    pub records: u64,
    /// A folder for each partition, in order.
    pub folders: Vec<PathBuf>,
    /// A file for each group that has committed offsets for the topic.
    pub offset_files: Vec<PathBuf>,
}

/// Writes `topic` into `out` as folders `<topic>-<partition>` of Kafka segments, with every offset
/// kept. Each group's offsets go to `<topic>.<group>.csv`, in the form that
/// `kafka-consumer-groups --reset-offsets --from-file` takes.
///
/// There are no index files: Kafka builds them when it loads a folder.
///
/// # Errors
///
/// [`Unusable`](Error::Unusable) if one of those names is taken, before anything is written.
/// Otherwise those of [`Broker::read`], and [`Io`](Error::Io).
pub fn export(
    broker: &Broker,
    topic: &str,
    out: impl AsRef<Path>,
    codec: Codec,
    mut on_progress: impl FnMut(Progress),
) -> Result<Exported> {
    let out = out.as_ref();
    // Commits first, so that none points past the records.
    let (offset_files, tables): (Vec<_>, Vec<_>) =
        offset_tables(broker, topic, out)?.into_iter().unzip();
    let partitions = broker.describe_topic(topic)?.partitions;
    let folder_of = |each: &PartitionDescription| out.join(each.partition.to_string());
    let folders: Vec<_> = partitions.iter().map(folder_of).collect();
    if let Some(taken) = (folders.iter().chain(&offset_files)).find(|path| path.exists()) {
        let reason = "it exists already; export into another folder";
        return Err(Error::unusable(taken, reason));
    }
    fs::create_dir_all(out).at(out)?;

    let span = |each: &PartitionDescription| each.offsets.end - each.offsets.start;
    let mut progress = Progress {
        total: partitions.iter().map(span).fold(0, u64::saturating_add),
        ..Progress::default()
    };
    for (partition, folder) in partitions.iter().zip(&folders) {
        let draft = tempfile::TempDir::with_prefix_in("unfinished-", out).at(out)?;
        let inside = draft.path().join("partition");
        fs::create_dir(&inside).at(&inside)?;
        write_partition(broker, partition, &inside, codec, |offsets, records| {
            progress.done = progress.done.saturating_add(offsets);
            progress.records += records;
            on_progress(progress);
        })?;
        sync_folder(&inside)?;
        fs::rename(&inside, folder).at(folder)?;
    }
    for (path, table) in offset_files.iter().zip(tables) {
        let mut file = File::create_new(path).at(path)?;
        (file.write_all(table.as_bytes()))
            .and_then(|()| file.sync_all())
            .at(path)?;
    }
    sync_folder(out)?;
    Ok(Exported {
        records: progress.records,
        folders,
        offset_files,
    })
}

/// For each group of the topic: where its file goes, and its rows of `topic,partition,offset`.
fn offset_tables(broker: &Broker, topic: &str, out: &Path) -> Result<Vec<(PathBuf, String)>> {
    let partitions = broker.partitions(topic)?;
    let mut tables = Vec::new();
    for group in broker.groups()? {
        let mut table = String::new();
        for partition in &partitions {
            if let Some(commit) = broker.committed(&group, partition)? {
                table += &format!("{topic},{},{}\n", partition.partition(), commit.offset);
            }
        }
        if !table.is_empty() {
            tables.push((out.join(offset_file_name(topic, &group)), table));
        }
    }
    Ok(tables)
}

/// A name that had to change to be a file's name gets a checksum, which keeps it distinct.
fn offset_file_name(topic: &str, group: &str) -> String {
    let whole = format!("{topic}.{group}");
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let mut name = whole.replace(|c| !plain(c), "_");
    name.truncate(200);
    if name != whole {
        name += &format!("-{:08x}", crc32c::crc32c(whole.as_bytes()));
    }
    name + ".csv"
}

/// `on_step` takes the offsets passed and the records written since its last call.
fn write_partition(
    broker: &Broker,
    description: &PartitionDescription,
    folder: &Path,
    codec: Codec,
    mut on_step: impl FnMut(u64, u64),
) -> Result<()> {
    let Range {
        start: mut next,
        end,
    } = description.offsets;
    let mut segment = SegmentWriter::create(folder, next)?;
    let (mut builder, mut bytes) = (Builder::default(), Vec::new());
    let mut write_batch = |builder: &mut Builder| {
        builder.finish(codec, &mut bytes).at(folder)?;
        segment.append(folder, builder.offsets.clone(), &bytes)
    };
    let mut view = broker.clone();
    while next < end {
        let messages = read_what_is_left(&mut view, &description.partition, next)?;
        let mut records = 0;
        for message in messages.iter().take_while(|message| message.offset() < end) {
            if !builder.has_room_for(message) {
                write_batch(&mut builder)?;
            }
            builder.push(message);
            records += 1;
        }
        let reached = if records == 0 {
            end
        } else {
            builder.offsets.end
        };
        on_step(reached - next, records);
        next = reached;
    }
    if !builder.is_empty() {
        write_batch(&mut builder)?;
    }
    // If the last offsets have no records, an empty segment tells Kafka where the log ends.
    if segment.offsets.end < end {
        segment.roll(folder, end)?;
    }
    segment.sync()
}

/// Retention and compaction may go on meanwhile.
fn read_what_is_left(view: &mut Broker, partition: &TopicPartition, from: u64) -> Result<Messages> {
    loop {
        let from = from.max(view.offsets(partition)?.start);
        match view.read(partition, from, READ_RECORDS) {
            Err(Error::Outdated { .. }) if view.refresh()? => {}
            Err(Error::OffsetOutOfRange { available, .. }) if from < available.start => {}
            read => return read,
        }
    }
}

struct SegmentWriter {
    file: File,
    path: PathBuf,
    offsets: Range<u64>,
    size_bytes: u64,
}

impl SegmentWriter {
    fn create(folder: &Path, base: u64) -> Result<Self> {
        let path = folder.join(segment_name(base));
        Ok(Self {
            file: File::create_new(&path).at(&path)?,
            path,
            offsets: base..base,
            size_bytes: 0,
        })
    }

    fn append(&mut self, folder: &Path, offsets: Range<u64>, batch: &[u8]) -> Result<()> {
        // Kafka's indexes hold 31 bits of an offset's distance from the segment's first.
        let is_too_far = offsets.end - self.offsets.start > i32::MAX as u64;
        if is_too_far || self.size_bytes + batch.len() as u64 > SEGMENT_BYTES {
            self.roll(folder, offsets.start)?;
        }
        self.offsets.end = offsets.end;
        self.size_bytes += batch.len() as u64;
        self.file.write_all(batch).at(&self.path)
    }

    fn roll(&mut self, folder: &Path, base: u64) -> Result<()> {
        self.sync()?;
        *self = Self::create(folder, base)?;
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_all().at(&self.path)
    }
}
