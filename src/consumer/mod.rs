//! The consumer.

mod config;

pub(crate) use config::Offered;
pub use config::{ConsumerConfig, OffsetReset};
