//! Copies Kafka's partition folders into a topic, as a `read_committed` consumer would see them.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Progress;
use super::folder::Folder;
use super::isolation::Survey;
use super::loader::Loader;
use super::segment::each_batch;
use crate::{Broker, Error, Result, TopicConfig, TopicPartition};

/// What [`import`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// One for each folder, in the order of the partitions.
    pub partitions: Vec<ImportedPartition>,
}

/// What [`import`] did with one folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ImportedPartition {
    /// The folder that was read.
    pub folder: PathBuf,
    /// The partition that it went to.
    pub partition: u32,
    /// How many records this run stored.
    pub records: u64,
    /// What the partition holds now.
    pub offsets: Range<u64>,
    /// The offset of a transaction that was still open. Nothing from there on was imported.
    pub open_transaction: Option<u64>,
}

/// Reads Kafka partition folders into `topic`, as a `read_committed` consumer would see them, with
/// their keys, headers, timestamps and offsets.
///
/// A folder named `<anything>-<number>` goes to the partition of that number. If no folder is named
/// so, they go to partitions 0, 1, 2 in the order given. A missing topic is created with just enough
/// partitions. Records that an earlier import stored are compared and passed over.
///
/// # Errors
///
/// [`Malformed`](Error::Malformed) names a batch that cannot be read. The records before it are
/// stored, and the last call of `on_progress` has counted them. [`Unusable`](Error::Unusable) if a
/// folder is no partition, or its partition holds other records at the same offsets.
pub fn import(
    broker: &Broker,
    topic: &str,
    folders: &[impl AsRef<Path>],
    mut on_progress: impl FnMut(Progress),
) -> Result<Imported> {
    let folders = folders.iter().map(|path| Folder::open(path.as_ref()));
    let folders = by_partition(folders.collect::<Result<_>>()?)?;
    if let Some(&last) = folders.keys().next_back() {
        match broker.create_topic(topic, TopicConfig::new(last.saturating_add(1))) {
            Ok(()) | Err(Error::TopicExists { .. }) => {}
            Err(error) => return Err(error),
        }
        broker.offsets(&TopicPartition::new(topic, last))?;
    }

    // Each folder is read twice: for its transactions, then for its records.
    let mut progress = Progress {
        total: 2 * folders.values().map(Folder::size_bytes).sum::<u64>(),
        ..Progress::default()
    };
    let mut partitions = Vec::new();
    for (number, folder) in folders {
        let before = progress;
        let mut report = |bytes, records| {
            (progress.done, progress.records) = (before.done + bytes, before.records + records);
            on_progress(progress);
        };
        let partition = TopicPartition::new(topic, number);
        partitions.push(import_folder(broker, &partition, folder, &mut report)?);
    }
    Ok(Imported { partitions })
}

fn by_partition(folders: Vec<Folder>) -> Result<BTreeMap<u32, Folder>> {
    let any_is_numbered = folders.iter().any(|folder| folder.number.is_some());
    let mut placed = BTreeMap::<u32, Folder>::new();
    for (turn, folder) in (0..).zip(folders) {
        let Some(number) = folder.number.or((!any_is_numbered).then_some(turn)) else {
            let reason = "its name does not end in a partition's number, as the others' do";
            return Err(Error::unusable(&folder.path, reason));
        };
        if let Some(other) = placed.get(&number) {
            let reason = format!("{:?} is partition {number} too", other.path);
            return Err(Error::unusable(&folder.path, reason));
        }
        placed.insert(number, folder);
    }
    Ok(placed)
}

/// `report` takes the bytes read and the records stored.
fn import_folder(
    broker: &Broker,
    partition: &TopicPartition,
    folder: Folder,
    report: &mut dyn FnMut(u64, u64),
) -> Result<ImportedPartition> {
    let mut survey = Survey::of(&folder, |bytes| report(bytes, 0));
    let (size, end) = (folder.size_bytes(), survey.stable_end());
    let mut loader = Loader::start(broker, partition, &folder)?;
    let mut room = Vec::new();
    let mut copied = each_batch(&folder, |batch, spot| {
        if batch.offsets.start >= end {
            return Ok(ControlFlow::Break(()));
        }
        if !batch.is_control() && !survey.is_aborted(batch) {
            loader.add_batch(batch, spot, &mut room)?;
        }
        report(size + spot.bytes_before, loader.stored);
        Ok(ControlFlow::Continue(()))
    });
    copied = copied.and(survey.failure.take().map_or(Ok(()), Err));
    copied = copied.and_then(|()| loader.skip_to(end));
    let committed = loader.commit();
    report(2 * size, loader.stored);
    copied.and(committed)?;

    Ok(ImportedPartition {
        partition: partition.partition(),
        records: loader.stored,
        offsets: broker.offsets(partition)?,
        open_transaction: survey.open_transaction(),
        folder: folder.path,
    })
}
