//! What several test files share.
#![allow(dead_code, reason = "which parts are used depends on the features")]

#[cfg(feature = "testing")]
pub mod files;
#[cfg(feature = "fuzzing")]
pub mod forgery;
pub mod history;
pub mod kill;
#[cfg(feature = "testing")]
pub mod specimen;

/// How many times over to run the seeded crash tests: `LOGWEIR_EFFORT`, or 1.
pub fn effort() -> u64 {
    std::env::var("LOGWEIR_EFFORT").map_or(1, |times| times.parse().unwrap())
}
pub mod log;
