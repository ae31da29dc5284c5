//! Knows a file again by its content, since a name can pass to another file at any time.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

const SAMPLE_BYTES: u64 = 1024;

/// A file's first `length` bytes, by a checksum of both ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub length: u64,
    checksum: u32,
    /// Tells equal contents apart. Copying a file changes it, so it never decides alone.
    pub inode: Option<u64>,
    /// Places it among rotated files once it is gone.
    pub modified: Option<SystemTime>,
}

impl Mark {
    /// Moves the file's cursor.
    pub(super) fn of(file: &File, length: u64) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            length,
            checksum: checksum(file, length)?,
            inode: inode(&metadata),
            modified: Some(metadata.modified()?),
        })
    }

    /// Whether the file starts with the marked bytes. Moves the file's cursor.
    pub(super) fn fits(&self, file: &File) -> io::Result<bool> {
        Ok(file.metadata()?.len() >= self.length && checksum(file, self.length)? == self.checksum)
    }
}

fn checksum(mut file: &File, length: u64) -> io::Result<u32> {
    let (sample, mut bytes) = (length.min(SAMPLE_BYTES), Vec::new());
    for start in [0, length - sample] {
        file.seek(SeekFrom::Start(start))?;
        file.take(sample).read_to_end(&mut bytes)?;
    }
    Ok(crc32fast::hash(&bytes))
}

#[cfg(unix)]
pub(super) fn inode(metadata: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
pub(super) fn inode(_: &Metadata) -> Option<u64> {
    None
}
