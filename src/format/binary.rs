//! Serde values as bytes. The only module that knows bincode.

use bincode::config::{self, Config};
use bincode::error::DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::BoxError;
use crate::model::limits;

/// Without a limit, a bad length makes bincode allocate until the process aborts.
fn settings() -> impl Config {
    config::standard().with_limit::<{ limits::BATCH_BYTES as usize }>()
}

pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), BoxError> {
    bincode::serde::encode_into_std_write(value, out, settings())?;
    Ok(())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BoxError> {
    let (value, used) = bincode::serde::borrow_decode_from_slice(bytes, settings())?;
    if used < bytes.len() {
        return Err(DecodeError::Other("bytes are left over after the value").into());
    }
    Ok(value)
}
