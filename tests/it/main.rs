//! The integration tests: one binary, with a file for each behaviour.

mod assignors;
mod properties;
