//! A Kafka partition's folder: `<topic>-<partition>/<first offset>.log`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::{Error, Result};

/// Beside the partitions' folders: where `deleteRecords` has moved their starts.
const START_OFFSETS: &str = "log-start-offset-checkpoint";

pub(super) struct Folder {
    pub path: PathBuf,
    /// The partition's number, if the folder's name ends in one.
    pub number: Option<u32>,
    /// In order, and at least one.
    pub segments: Vec<Segment>,
    /// No consumer sees what lies before this offset.
    pub start: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segment {
    pub base: u64,
    pub path: PathBuf,
    pub size_bytes: u64,
}

pub(super) fn segment_name(base: u64) -> String {
    format!("{base:020}.log")
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let segments = list_segments(path)?;
        let Some(first) = segments.first() else {
            let reason = format!(
                "it holds no segment such as {}; name the partitions' folders, such as orders-0",
                segment_name(0)
            );
            return Err(Error::unusable(path, reason));
        };
        let whole = fs::canonicalize(path).at(path)?;
        let named = partition_named(path).or_else(|| partition_named(&whole));
        let deleted_before = match named {
            Some((topic, number)) => {
                start_offset(&whole.with_file_name(START_OFFSETS), topic, number)?
            }
            None => None,
        };
        Ok(Self {
            path: path.into(),
            number: named.map(|(_, number)| number),
            start: first.base.max(deleted_before.unwrap_or(0)),
            segments,
        })
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_bytes).sum()
    }
}

fn partition_named(folder: &Path) -> Option<(&str, u32)> {
    let (topic, number) = folder.file_name()?.to_str()?.rsplit_once('-')?;
    Some((topic, number.parse().ok()?))
}

fn list_segments(folder: &Path) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder).at(folder)? {
        let path = entry.at(folder)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".log.swap") {
            let reason = "Kafka was replacing segments here; start it and stop it cleanly first";
            return Err(Error::unusable(&path, reason));
        }
        if let Some(Ok(base)) = name.strip_suffix(".log").map(str::parse) {
            let size_bytes = fs::metadata(&path).at(&path)?.len();
            segments.push(Segment {
                base,
                path,
                size_bytes,
            });
        }
    }
    segments.sort();
    Ok(segments)
}

/// After a version and a count, the file has a line `<topic> <partition> <offset>` for each.
fn start_offset(file: &Path, topic: &str, number: u32) -> Result<Option<u64>> {
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.at(file)?,
    };
    let prefix = format!("{topic} {number} ");
    let offset = text.lines().find_map(|line| line.strip_prefix(&prefix));
    let offset = offset.map(str::parse).transpose();
    offset.map_err(|_| Error::unusable(file, format!("the offset of {topic:?} is not a number")))
}
