//! The typed front: each call adds an operator to the graph, and what it needs to the plan.

mod aggregate;
mod builder;
mod processor;
mod repartition;
mod stream;
mod stream_join;
mod table;
mod windowed;
mod windowing;

pub use builder::Builder;
pub use processor::{Processor, Scope, Timer};
pub use stream::Stream;
pub use stream_join::Joined;
pub use table::Table;
pub use windowed::{WindowedStream, WindowedTable};
