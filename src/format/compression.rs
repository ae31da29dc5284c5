//! A compressed block's body: the run's length, then the codec's own bytes.

use std::io;

use super::run::MAX_RUN_BYTES;
use super::wire::{Put, Reader};
use crate::model::Compression;

/// Appends the compressed form of `run`.
pub(super) fn compress(codec: Compression, run: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.put_varint(run.len() as u64);
    match codec {
        Compression::None => out.extend_from_slice(run),
        Compression::Lz4 => {
            let start = out.len();
            out.resize(
                start + lz4_flex::block::get_maximum_output_size(run.len()),
                0,
            );
            let len =
                lz4_flex::block::compress_into(run, &mut out[start..]).map_err(io::Error::other)?;
            out.truncate(start + len);
        }
        #[cfg(feature = "zstd")]
        Compression::Zstd => {
            out.extend(zstd::bulk::compress(run, zstd::DEFAULT_COMPRESSION_LEVEL)?)
        }
        #[cfg(not(feature = "zstd"))]
        Compression::Zstd => return Err(no_zstd()),
    }
    Ok(())
}

/// Fails with `Unsupported` if this build lacks the codec; any other error means damage.
pub(super) fn expand(codec: Compression, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut reader = Reader(body);
    let len = reader.varint().filter(|&len| len <= MAX_RUN_BYTES);
    let len = len.ok_or(io::ErrorKind::InvalidData)? as usize;
    let run = match codec {
        Compression::None => reader.0.to_vec(),
        Compression::Lz4 => lz4_flex::block::decompress(reader.0, len).map_err(io::Error::other)?,
        #[cfg(feature = "zstd")]
        Compression::Zstd => zstd::bulk::decompress(reader.0, len)?,
        #[cfg(not(feature = "zstd"))]
        Compression::Zstd => return Err(no_zstd()),
    };
    if run.len() != len {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(run)
}

#[cfg(not(feature = "zstd"))]
fn no_zstd() -> io::Error {
    let advice = "it holds zstd blocks; build logweir with its `zstd` feature";
    io::Error::new(io::ErrorKind::Unsupported, advice)
}
