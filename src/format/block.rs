//! A block: one run with a checksummed header. A segment's `.log` is blocks, back to back.
//!
//! The header's checksum is seeded with the segment and the position. So a reader can find the
//! next block after damage, and never mistakes a record's payload or another file for one.

use std::io;

use super::run::{MAX_RUN_BYTES, Span};
use super::wire::Reader;
use super::{checksum, compression, seed_for};
use crate::model::Compression;

pub(crate) const HEADER_BYTES: usize = 52;

/// A header's first bytes.
pub(crate) const MAGIC: &[u8; 3] = b"LWB";

const CODECS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub span: Span,
    pub compression: Compression,
    pub body_bytes: u32,
    body_checksum: u32,
    /// Of the header, and through it of the body.
    pub checksum: u32,
}

impl Header {
    /// Reads the header that `bytes` starts with, found at `position` of the segment with `seed`.
    #[inline]
    pub(crate) fn decode(bytes: &[u8], seed: u32, position: u64) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        let mut reader = Reader(bytes.strip_prefix(MAGIC)?);
        let header = Self {
            compression: *CODECS.get(usize::from(reader.byte()?))?,
            body_bytes: reader.u32()?,
            body_checksum: reader.u32()?,
            span: Span {
                count: reader.u32()?,
                offset: reader.u64()?,
                end: reader.u64()?,
                time: reader.i64()?,
                max_time: reader.i64()?,
            },
            checksum: reader.u32()?,
        };
        let is_possible = header.span.is_possible()
            && header.span.count > 0
            && u64::from(header.body_bytes.max(header.span.count)) <= MAX_RUN_BYTES;
        (header.checksum == header_checksum(bytes, seed, position) && is_possible).then_some(header)
    }

    /// The whole block's size.
    #[inline]
    pub(crate) fn block_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.body_bytes)
    }

    #[inline]
    pub(crate) fn matches(&self, body: &[u8]) -> bool {
        checksum(0, body) == self.body_checksum
    }

    /// The run in a compressed body. Fails with `Unsupported` if this build lacks the codec.
    pub(crate) fn expand(&self, body: &[u8]) -> io::Result<Vec<u8>> {
        compression::expand(self.compression, body)
    }
}

/// Appends a block, to be stored at `position` of the segment with `seed`, and returns its
/// checksum. A run that the codec cannot shrink is stored as it is.
pub(crate) fn encode(
    span: &Span,
    run: &[u8],
    mut codec: Compression,
    (seed, position): (u32, u64),
    out: &mut Vec<u8>,
) -> io::Result<u32> {
    let start = out.len();
    let body_start = start + HEADER_BYTES;
    out.resize(body_start, 0);
    if codec != Compression::None {
        compression::compress(codec, run, out)?;
        if out.len() - body_start >= run.len() {
            out.truncate(body_start);
            codec = Compression::None;
        }
    }
    if codec == Compression::None {
        out.extend_from_slice(run);
    }

    let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
    let mut fields = &mut *header;
    let mut put = |bytes: &[u8]| io::Write::write_all(&mut fields, bytes);
    put(MAGIC)?;
    put(&[codec as u8])?;
    put(&(body.len() as u32).to_le_bytes())?;
    put(&checksum(0, body).to_le_bytes())?;
    put(&span.count.to_le_bytes())?;
    put(&span.offset.to_le_bytes())?;
    put(&span.end.to_le_bytes())?;
    put(&span.time.to_le_bytes())?;
    put(&span.max_time.to_le_bytes())?;
    let checksum = header_checksum(header, seed, position);
    header[HEADER_BYTES - 4..].copy_from_slice(&checksum.to_le_bytes());
    Ok(checksum)
}

#[inline]
fn header_checksum(header: &[u8], seed: u32, position: u64) -> u32 {
    checksum(seed ^ position as u32, &header[..HEADER_BYTES - 4])
}

/// The seed of the segment that starts with `bytes`, if those are a sound header.
pub(crate) fn implied_seed(bytes: &[u8]) -> Option<u32> {
    let (fields, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
    Some(seed_for(u32::from_le_bytes(*checksum), fields))
}

/// Folds one more block's checksum into the digest of those before it.
pub(crate) fn chain(digest: u64, checksum: u32) -> u64 {
    (digest ^ u64::from(checksum))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
}
