//! The most heap in use while a large log is written and read back.
//!
//! `cargo bench --bench memory [-- GIGABYTES]`

use std::time::{Duration, Instant};

use logweir::{BoxError, Broker, Record, TopicConfig};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const VALUE_BYTES: usize = 1000;
const BATCH: usize = 1000;

fn main() -> Result<(), BoxError> {
    let gigabytes = std::env::args()
        .find_map(|arg| arg.parse().ok())
        .unwrap_or(10);
    let records = gigabytes * 1_000_000_000 / VALUE_BYTES;
    let dir = tempfile::tempdir()?;
    let report = |what: &str, start: Instant| {
        let rate = gigabytes as f64 * 1000.0 / start.elapsed().as_secs_f64();
        println!(
            "{what} {gigabytes} GB: {rate:.0} MB/s, heap peak {:.1} MiB",
            HEAP.peak_usage_as_mb()
        );
        HEAP.reset_peak_usage();
    };

    let start = Instant::now();
    let broker = Broker::open(&dir)?;
    broker.create_topic("log", TopicConfig::new(8))?;
    let (producer, value) = (broker.producer(), [7; VALUE_BYTES]);
    for _ in 0..records / BATCH {
        producer.send_batch((0..BATCH).map(|_| Record::new("log", value.as_slice())))?;
    }
    broker.close()?;
    report("write", start);

    let start = Instant::now();
    let mut consumer = Broker::open(&dir)?.consumer("readers")?;
    consumer.subscribe(["log"])?;
    let mut read = 0;
    while let Some(messages) = consumer.poll_until_caught_up(Duration::MAX)? {
        read += messages
            .iter()
            .filter(|message| message.value() == Some(&value))
            .count();
    }
    assert_eq!(read, records);
    report("read", start);
    Ok(())
}
