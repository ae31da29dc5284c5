//! Memory mappings, and the care that keeps a bad disk from becoming a signal.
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
use memmap2::{Mmap, MmapMut, MmapOptions};

use crate::env::{Mapping, WritableMapping};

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

pub(super) fn writable(file: &File, len: u64) -> io::Result<Option<Box<dyn WritableMapping>>> {
    if !overwrites_in_place(file)? {
        return Ok(None);
    }
    let options = options(file, len)?;
    // SAFETY: only the journal's writer holds this mapping, it only stores to it, and nothing
    // shortens a journal file. The folder lock keeps other brokers away.
    let map = unsafe { options.map_mut(file) }?;
    Ok(Some(Box::new(map)))
}

fn options(file: &File, len: u64) -> io::Result<MmapOptions> {
    if file.metadata()?.len() < len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut options = MmapOptions::new();
    options.len(usize::try_from(len).map_err(io::Error::other)?);
    Ok(options)
}

#[cfg(target_os = "linux")]
fn overwrites_in_place(file: &File) -> io::Result<bool> {
    // Not XFS: after `cp --reflink`, its files are copied on write.
    let kind = rustix::fs::fstatfs(file)?.f_type as u32;
    Ok(kind == libc::EXT4_SUPER_MAGIC as u32 || kind == libc::TMPFS_MAGIC as u32)
}

#[cfg(not(target_os = "linux"))]
fn overwrites_in_place(_: &File) -> io::Result<bool> {
    Ok(false)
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
        match (self.map).advise_range(memmap2::Advice::PopulateRead, start, len) {
            // Kernels before 5.14 lack the call, and load each page as it is touched.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn load(&self, _start: usize, _len: usize) -> io::Result<()> {
        Ok(())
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

impl WritableMapping for MmapMut {
    fn write_at(&mut self, bytes: &[u8], position: u64) -> io::Result<()> {
        let start = position as usize;
        let target = self.get_mut(start..start + bytes.len());
        target.ok_or(ErrorKind::WriteZero)?.copy_from_slice(bytes);
        Ok(())
    }
}
