//! Kafka's model as a library: durable partitioned logs, consumer groups and work queues in a local
//! folder, with no server and no networking.
//!
//! ```
//! use std::time::Duration;
//! use logweir::{Broker, Record, TopicConfig};
//!
//! let broker = Broker::temporary()?; // or `Broker::open("data")`
//! broker.ensure_topic("orders", TopicConfig::new(3))?;
//! broker.producer().send(Record::new("orders", "two teas").key("alice"))?;
//!
//! let mut consumer = broker.consumer("billing")?;
//! consumer.subscribe(["orders"])?;
//! let orders = consumer.poll(Duration::from_secs(1))?;
//! assert!(orders.iter().map(|order| order.value()).eq([Some(&b"two teas"[..])]));
//! consumer.commit()?;
//! # Ok::<(), logweir::Error>(())
//! ```
//!
//! A call that writes returns once the write is durable, and has an `_async` twin that returns a
//! [`Receipt`]. A call that waits for input takes a timeout, and its `_async` twin is a cancel-safe
//! future for any runtime.
//!
//! | To | Start at |
//! |---|---|
//! | open a folder, and manage topics and groups | [`Broker`] |
//! | write records | [`Producer`], or [`Topic`] for typed ones |
//! | read them, alone or in a group | [`Consumer`], or [`Broker::read`] |
//! | process each exactly once | [`Transaction`] |
//! | hand jobs to workers, with retries and dead letters | [`Queue`] |
//! | delete or compact old records | [`TopicConfig`] |
//! | check, repair or copy a folder | [`Broker::verify`], [`Broker::repair`], [`Broker::backup`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `testing` | The real broker on a simulated disk and a manual clock |
//! | `streams` | Typed pipelines with windows, joins and state |
//! | `connect` | Sources and sinks |
//! | `kafka` | Import and export of Kafka's segment files |
//! | `cli` | The `logweir` command |
//! | `zstd` | Zstandard compression |
//! | `metrics` | Counters and histograms through the `metrics` crate |

// The library reports to its caller: it never panics or prints.
#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

// The layers. Each uses only those above it.
mod model;

mod error;

mod env;

mod format;

mod message;

pub mod codec;

mod storage;

mod group;

mod producer;

mod consumer;

mod queue;

mod transaction;

mod properties;

mod broker;

#[cfg(any(feature = "connect", feature = "kafka"))]
mod user_files;

#[cfg(feature = "connect")]
pub mod connect;

#[cfg(feature = "kafka")]
pub mod kafka;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "streams")]
pub mod streams;

pub use broker::{Broker, PartitionDescription, Stats, TopicDescription};
pub use codec::{Codec, Topic};
pub use consumer::{
    Consumer, ConsumerConfig, MessageStream, OffsetReset, Rebalance, RebalanceListener,
    WakeupHandle,
};
pub use error::{BoxError, Error, Result};
pub use group::{GroupDescription, MemberDescription, PartitionProgress, assignor};
pub use message::{IntoIter, Iter, Message, Messages, OwnedMessage};
pub use model::{
    Commit, Compression, Config, Durability, IntoBytes, Place, Record, RecordId, SeekTo,
    TopicConfig, TopicPartition, limits,
};
pub use producer::{Partitioner, Producer};
pub use queue::{
    Job, JobInfo, JobState, Listing, PushOptions, Queue, QueueConfig, QueueStats, Rejection,
    WorkerPool,
};
pub use storage::{
    Backup, BlockDescription, Damage, Loss, Receipt, Recovery, Repair, SegmentDescription,
    Verification,
};
pub use transaction::Transaction;

/// The examples in the manual are tests too.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}

    #[doc = include_str!("../docs/async-and-typed.md")]
    mod async_and_typed {}

    #[doc = include_str!("../docs/queue.md")]
    mod queue {}

    #[doc = include_str!("../docs/operations.md")]
    mod operations {}

    #[doc = include_str!("../docs/consumers.md")]
    mod consumers {}

    #[doc = include_str!("../docs/delivery.md")]
    mod delivery {}

    #[doc = include_str!("../docs/retention.md")]
    mod retention {}

    #[doc = include_str!("../docs/from-kafka.md")]
    mod from_kafka {}

    #[cfg(feature = "connect")]
    #[doc = include_str!("../docs/connectors.md")]
    mod connectors {}

    #[cfg(feature = "testing")]
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}

    #[cfg(all(feature = "streams", feature = "testing"))]
    #[doc = include_str!("../docs/streams.md")]
    mod streams {}
}
