//! The decoders of blocks, compressed bodies, runs, headers and indexes.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| logweir::fuzzing::segment(bytes));
