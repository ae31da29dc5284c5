//! What can be kept as state, and its form in an application's own topics.
//!
//! The form is MessagePack with field names. Like JSON it outlives changes to a type, and it also
//! holds what aggregates often do: infinities, NaN, and maps with any keys.

use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BoxError;

/// A value that can be kept as state: any owned type with `Clone` and serde's two traits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept as a stream's state",
    note = "add `#[derive(Clone, serde::Serialize, serde::Deserialize)]`, or `map` it to a type that has them"
)]
pub trait Data: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// What state can be kept under: any [`Data`] with `Eq` and `Hash`. As in a topic, two keys are
/// the same if they serialize alike.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a stream's state",
    note = "add `#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]`, or choose another key with `key_by`"
)]
pub trait Key: Data + Eq + Hash {}

#[diagnostic::do_not_recommend]
impl<T: Data + Eq + Hash> Key for T {}

#[inline]
pub(super) fn pack(value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), BoxError> {
    Ok(rmp_serde::encode::write_named(out, value)?)
}

#[inline]
pub(super) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BoxError> {
    Ok(rmp_serde::from_slice(bytes)?)
}

/// The first of several packed values, and the bytes of the others.
pub(super) fn unpack_first<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<(T, &[u8]), BoxError> {
    Ok((rmp_serde::from_read(&mut bytes)?, bytes))
}
