//! The integration tests: one binary, with a file for each behaviour.

mod support;

mod assignors;
mod producing;
mod properties;
