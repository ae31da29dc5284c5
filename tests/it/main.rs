//! The integration tests: one binary, with a file for each behaviour.

mod support;

mod assignors;
mod bad_input;
#[cfg(feature = "testing")]
mod cleaning_faults;
mod cleaning_threads;
#[cfg(feature = "testing")]
mod cleaning_unasked;
#[cfg(feature = "testing")]
mod compaction;
#[cfg(feature = "testing")]
mod compression;
#[cfg(feature = "testing")]
mod consumer;
#[cfg(feature = "testing")]
mod disk_errors;
mod exactly_once;
#[cfg(feature = "testing")]
mod fixture;
mod killed;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "testing")]
mod power_cuts;
mod producing;
mod properties;
#[cfg(feature = "testing")]
mod queue;
mod read_only;
#[cfg(feature = "testing")]
mod reopening;
#[cfg(feature = "testing")]
mod retention;
mod topics;
#[cfg(feature = "testing")]
mod transactions;
