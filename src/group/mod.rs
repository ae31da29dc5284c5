//! Consumer groups: who reads which partition, and how far each group has come.

pub mod assignor;
mod coordinator;
mod subscription;

pub(crate) use coordinator::{Rival, Strategy};
