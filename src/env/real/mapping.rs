//! Mappings for reading, and the care that keeps a bad disk from becoming a signal.
//!
//! Touching a mapped page that lies past the file's end, or that the disk cannot read, kills the
//! process. So a mapping never passes the file's end, and on Linux its pages are loaded by a call
//! that reports failure as an error.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use crate::env::Mapping;

/// Pages are loaded in stretches of this size, each once.
const STRETCH_BYTES: usize = 256 << 10;

pub(super) fn read_only(file: &File, len: u64) -> io::Result<Box<dyn Mapping>> {
    let options = options(file, len)?;
    // SAFETY: the broker maps only checkpointed bytes, which it never rewrites or cuts off, and
    // the folder lock keeps other brokers away.
    let map = Arc::new(unsafe { options.map(file) }?);
    let stretches = map.len().div_ceil(STRETCH_BYTES);
    Ok(Box::new(ReadOnly {
        bytes: Bytes::from_owner(Shared(Arc::clone(&map))),
        loaded: (0..stretches).map(|_| AtomicBool::new(false)).collect(),
        map,
    }))
}

pub(super) fn options(file: &File, len: u64) -> io::Result<MmapOptions> {
    if file.metadata()?.len() < len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut options = MmapOptions::new();
    options.len(usize::try_from(len).map_err(io::Error::other)?);
    Ok(options)
}

struct Shared(Arc<Mmap>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct ReadOnly {
    map: Arc<Mmap>,
    bytes: Bytes,
    loaded: Box<[AtomicBool]>,
}

impl ReadOnly {
    #[cfg(target_os = "linux")]
    fn load(&self, start: usize, len: usize) -> io::Result<()> {
        unless_too_old((self.map).advise_range(memmap2::Advice::PopulateRead, start, len))
    }

    #[cfg(not(target_os = "linux"))]
    fn load(&self, _start: usize, _len: usize) -> io::Result<()> {
        Ok(())
    }
}

/// Kernels before 5.14 cannot load pages on request, and load each as it is touched.
#[cfg(target_os = "linux")]
pub(super) fn unless_too_old(loaded: io::Result<()>) -> io::Result<()> {
    match loaded {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}

impl Mapping for ReadOnly {
    fn len(&self) -> u64 {
        self.map.len() as u64
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let range = range.start as usize..range.end as usize;
        for stretch in range.start / STRETCH_BYTES..range.end.div_ceil(STRETCH_BYTES) {
            if !self.loaded[stretch].load(Ordering::Relaxed) {
                let start = stretch * STRETCH_BYTES;
                self.load(start, STRETCH_BYTES.min(self.map.len() - start))?;
                self.loaded[stretch].store(true, Ordering::Relaxed);
            }
        }
        Ok(self.bytes.slice(range))
    }
}
