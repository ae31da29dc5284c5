//! What several test files share.
#![allow(dead_code, reason = "which parts are used depends on the features")]

pub mod kill;
