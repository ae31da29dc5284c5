//! Compaction's speed, memory and effect on writers, and what compression saves and costs.
//!
//! `cargo bench --bench cleaning [CASE]`

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use logweir::{Broker, Compression, Record, Result, TopicConfig, TopicPartition};

/// With 16 bytes of key and 84 of value each, these make 1 GB.
const RECORDS: u64 = 10_000_000;

fn main() -> Result<()> {
    let only = env::args().skip(1).find(|word| !word.starts_with('-'));
    let wanted = |name| only.as_ref().is_none_or(|only| only == name);
    // Every key is new, but for a few that make each segment lose a record: the most to copy.
    let distinct = |number: u64| number - u64::from(number % 100_000 == 1);
    if wanted("compact-distinct") {
        compaction("compact-distinct", distinct, false)?;
    }
    if wanted("compact-updates") {
        let scattered = |number| fastrand::Rng::with_seed(number).u64(..RECORDS / 2);
        compaction("compact-updates", scattered, false)?;
    }
    if wanted("compact-beside-sends") {
        compaction("compact-beside-sends", distinct, true)?;
    }
    if wanted("compress") {
        compression(Compression::None)?;
        compression(Compression::Lz4)?;
        #[cfg(feature = "zstd")]
        compression(Compression::Zstd)?;
    }
    Ok(())
}

fn compaction(case: &str, key_of: fn(u64) -> u64, with_sends: bool) -> Result<()> {
    let dir = tempfile::tempdir().expect("a temporary folder");
    fill(&Broker::open(&dir)?, key_of)?;
    let broker = Broker::open(&dir)?;
    broker.create_topic("live", TopicConfig::new(1))?;
    // The journal reaches its full size first, as in a broker that has run for a while.
    for _ in 0..1000 {
        broker
            .producer()
            .send(Record::new("live", vec![0; 100_000]))?;
    }
    let before = size(&broker)?;
    let deadline = Instant::now() + Duration::from_secs(3);
    let usual = send_latencies(&broker, || with_sends && Instant::now() < deadline)?;

    // Linux then counts the peak afresh.
    let is_peak_reset = fs::write("/proc/self/clear_refs", "5").is_ok();
    broker.alter_topic("log", TopicConfig::new(1).compact(true))?;
    let started = Instant::now();
    let meanwhile = thread::scope(|scope| {
        let cleaning = scope.spawn(|| broker.clean());
        let latencies = send_latencies(&broker, || with_sends && !cleaning.is_finished());
        cleaning.join().expect("no panic").and(latencies)
    })?;
    let seconds = started.elapsed().as_secs_f64();

    let (before, after) = (before as f64 / 1e6, size(&broker)? as f64 / 1e6);
    let rate = before / seconds;
    println!("{case}: {before:.0} MB to {after:.0} MB in {seconds:.2} s, {rate:.0} MB/s");
    if let Some(peak) = peak_memory().filter(|_| is_peak_reset) {
        println!("  peak memory of the process: {} MiB", peak >> 20);
    }
    for (when, latencies) in [("usually", usual), ("meanwhile", meanwhile)] {
        if let Some(max) = latencies.last() {
            let [p50, p99] = [50, 99].map(|share| latencies[latencies.len() * share / 100]);
            println!("  a synced send {when}: p50 {p50:.0?}, p99 {p99:.0?}, max {max:.0?}");
        }
    }
    Ok(())
}

fn fill(broker: &Broker, key_of: fn(u64) -> u64) -> Result<()> {
    broker.create_topic("log", TopicConfig::new(1))?;
    let value = Vec::from_iter((0..84).map(|_| fastrand::u8(..)));
    for first in (0..RECORDS).step_by(10_000) {
        let record = |number| Record::new("log", &value).key(format!("{:016}", key_of(number)));
        (broker.producer()).send_batch((first..first + 10_000).map(record))?;
    }
    broker.close()
}

/// Sorted.
fn send_latencies(broker: &Broker, goes_on: impl Fn() -> bool) -> Result<Vec<Duration>> {
    let (producer, mut latencies) = (broker.producer(), Vec::new());
    while goes_on() {
        let started = Instant::now();
        producer.send(Record::new("live", [7; 100]))?;
        latencies.push(started.elapsed());
    }
    latencies.sort();
    Ok(latencies)
}

fn peak_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

fn size(broker: &Broker) -> Result<u64> {
    Ok(broker.describe_topic("log")?.partitions[0].size_bytes)
}

fn compression(codec: Compression) -> Result<()> {
    let events = Vec::from_iter((0..500_000).map(event));
    let dir = tempfile::tempdir().expect("a temporary folder");
    let broker = Broker::open(&dir)?;
    broker.create_topic("log", TopicConfig::new(1).compression(codec))?;
    let (producer, started) = (broker.producer(), Instant::now());
    for event in &events {
        drop(producer.send_async(Record::new("log", event))?);
    }
    broker.close()?;
    let writing = started.elapsed();

    let broker = Broker::open(&dir)?;
    let (started, mut read) = (Instant::now(), 0);
    while read < events.len() {
        let messages = broker.read(&TopicPartition::new("log", 0), read as u64, 10_000)?;
        read += messages.iter().count();
    }
    let [sent, read] = [writing, started.elapsed()].map(|time| read as f64 / time.as_secs_f64());
    let share = size(&broker)? as f64 / events.iter().map(String::len).sum::<usize>() as f64;
    println!(
        "compress {codec:?}: {:.1}% of their size; {:.1} M events/s sent singly, {:.1} M/s read",
        share * 100.0,
        sent / 1e6,
        read / 1e6
    );
    Ok(())
}

/// About 230 bytes, as a web shop might log them.
fn event(number: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(number);
    let event = serde_json::json!({
        "id": number,
        "time": 1_700_000_000_000 + number * 7 + rng.u64(..7),
        "type": rng.choice(["page_view", "add_to_cart", "checkout", "search"]),
        "user_id": rng.u32(..1_000_000),
        "session": format!("{:08x}", rng.u32(..)),
        "path": format!("/products/{}", rng.u32(..5000)),
        "amount_cents": rng.u32(..50_000),
        "currency": "EUR",
        "country": rng.choice(["DE", "FR", "NL", "ES", "IT", "PL"]),
        "client": {
            "os": rng.choice(["android", "ios", "windows", "macos"]),
            "version": rng.choice(["4.2.0", "4.2.1", "4.3.0"]),
        },
    });
    event.to_string()
}
