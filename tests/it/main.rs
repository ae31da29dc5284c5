//! The integration tests: one binary, with a file for each behaviour.

mod support;

mod assignors;
#[cfg(feature = "testing")]
mod fixture;
mod producing;
mod properties;
