//! What a transaction of 100 records and their consumed offsets costs, beside a plain batch of 100.
//!
//! `cargo bench --bench transactions [synced|buffered]`

use std::env;
use std::time::{Duration, Instant};

use logweir::{Broker, Config, ConsumerConfig, Durability, Record, Result, TopicConfig};

const BATCH: usize = 100;
const BATCHES_PER_TURN: usize = 100;
const TURNS: usize = 101;

fn main() -> Result<()> {
    let only = env::args().skip(1).find(|word| !word.starts_with('-'));
    let cases = [
        ("synced", Durability::Synced),
        ("buffered", Durability::Buffered),
    ];
    for (case, durability) in cases {
        if only.as_ref().is_none_or(|only| only == case) {
            compare(case, durability)?;
        }
    }
    Ok(())
}

/// The two take turns, so that both meet the same disk. Polling is left out of the time.
fn compare(case: &str, durability: Durability) -> Result<()> {
    let dir = tempfile::tempdir().expect("a temporary folder");
    let broker = Broker::open_with(&dir, Config::default().durability(durability))?;
    broker.create_topic("in", TopicConfig::new(1))?;
    broker.create_topic("out", TopicConfig::new(1))?;
    let config = ConsumerConfig::default().group("copier");
    let mut consumer = broker.consumer_with(config.max_poll_records(BATCH))?;
    consumer.subscribe(["in"])?;
    let value = Vec::from_iter((0..100).map(|_| fastrand::u8(..)));
    let (producer, mut plain, mut transactional) = (broker.producer(), Vec::new(), Vec::new());

    for _ in 0..TURNS {
        let started = Instant::now();
        for _ in 0..BATCHES_PER_TURN {
            producer.send_batch((0..BATCH).map(|_| Record::new("in", &value)))?;
        }
        plain.push(started.elapsed());

        let polls = (0..BATCHES_PER_TURN).map(|_| consumer.poll(Duration::ZERO));
        let polls = polls.collect::<Result<Vec<_>>>()?;
        assert!(polls.iter().all(|messages| messages.len() == BATCH));
        let started = Instant::now();
        for messages in &polls {
            let mut transaction = broker.transaction();
            (0..BATCH).try_for_each(|_| transaction.send(Record::new("out", &value)))?;
            transaction.consume(messages)?;
            transaction.commit()?;
        }
        transactional.push(started.elapsed());
    }

    let [plain, transactional] = [plain, transactional].map(|mut times| {
        times.sort();
        BATCHES_PER_TURN as f64 / times[TURNS / 2].as_secs_f64()
    });
    let share = 100.0 * transactional / plain;
    println!("{case}: {plain:.0} batches/s, {transactional:.0} transactions/s: {share:.0}%");
    Ok(())
}
