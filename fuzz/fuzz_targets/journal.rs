//! The decoders of checkpoints, frames, marks, changes and runs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logweir::fuzzing::journal(bytes));
