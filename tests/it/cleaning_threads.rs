//! Cleaning beside writers and readers, on real files and threads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use logweir::{Broker, Config, Durability, Error, TopicConfig};

use crate::support::log::*;

#[test]
fn a_reader_never_notices_segments_being_replaced_or_deleted_under_it() {
    for mappings in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let config = Config::default().durability(Durability::Buffered);
        let broker = Broker::open_with(&dir, config.mappings(mappings).open_files(2)).unwrap();
        let topic = TopicConfig::new(1).segment_bytes(8000).compact(true);
        broker.create_topic("log", topic).unwrap();
        let is_done = AtomicBool::new(false);
        let until_done = |work: &dyn Fn()| {
            while !is_done.load(Ordering::Relaxed) {
                work();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| until_done(&|| broker.clean().unwrap()));
            scope.spawn(|| until_done(&|| read_all(&broker)));
            for round in 0..100 {
                fill_keys(&broker, round * 100..(round + 1) * 100, 700);
                let before = (round * 100).saturating_sub(650);
                broker.delete_records(&partition(), before).unwrap();
            }
            is_done.store(true, Ordering::Relaxed);
        });
        broker.clean().unwrap();
        broker.close().unwrap();

        let broker = Broker::open(&dir).unwrap();
        assert_eq!(broker.recovery(), &Default::default());
        let expected = (9300..10_000).map(|number| (format!("k{}", number % 700), value(number)));
        assert_eq!(table(&broker), BTreeMap::from_iter(expected));
        assert_eq!(kept(&broker).len(), 700);
    }
}

fn read_all(broker: &Broker) {
    let mut next = offsets(broker).start;
    loop {
        let messages = match broker.read(&partition(), next, 50) {
            Err(Error::OffsetOutOfRange { .. }) => return,
            Ok(messages) if messages.is_empty() => return,
            messages => messages.unwrap(),
        };
        for message in &messages {
            assert!(message.offset() >= next);
            assert_eq!(message.value(), Some(value(message.offset()).as_bytes()));
            next = message.offset() + 1;
        }
    }
}

#[test]
fn closing_or_deleting_the_topic_during_a_compaction_leaves_no_stray_file() {
    let interruptions: [fn(&Broker); 2] = [
        |broker| broker.close().unwrap(),
        |broker| broker.delete_topic("log").unwrap(),
    ];
    for (round, interrupt) in interruptions.iter().cycle().take(8).enumerate() {
        let dir = tempfile::tempdir().unwrap();
        let broker = Broker::open(&dir).unwrap();
        let topic = TopicConfig::new(1).segment_bytes(100_000).compact(true);
        broker.create_topic("log", topic).unwrap();
        fill_keys(&broker, 0..10_000, 7000);
        thread::scope(|scope| {
            let cleaning = scope.spawn(|| broker.clean());
            thread::sleep(Duration::from_millis(5) * round as u32);
            interrupt(&broker);
            let result = cleaning.join().unwrap();
            assert!(matches!(result, Ok(()) | Err(Error::Closed)), "{result:?}");
        });
        broker.close().unwrap();
        assert_eq!(Broker::open(&dir).unwrap().recovery(), &Default::default());
    }
}

#[test]
fn the_background_workers_run_on_the_real_clock() {
    let broker = Broker::temporary().unwrap();
    let topic = TopicConfig::new(1).retention_time(Duration::from_millis(50));
    broker.create_topic("log", topic).unwrap();
    fill(&broker, 0..10);
    let deadline = Instant::now() + MINUTE;
    while offsets(&broker) != (10..10) {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(10));
    }
}
