//! What a repair saves when the journal or the checkpoint is gone, and when it is itself cut short.

use std::path::{Path, PathBuf};

use logweir::testing::{Crash, Machine};
use logweir::{Compression, Config, Error, Record, Repair, TopicConfig};

use crate::support::files::segment_files;
use crate::support::specimen::{self, Contents, config, first};

fn in_store(name: &str) -> PathBuf {
    Path::new(Machine::DIR).join(name)
}

fn contents(machine: &Machine) -> Contents {
    Contents::of(&machine.fork(0).open(config()).unwrap())
}

fn all_files(machine: &Machine) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| (path.clone(), machine.disk().read(path));
    machine.disk().files().into_iter().map(read).collect()
}

/// Flips a bit in the one place where the journal has this text.
fn damage_journal(machine: &Machine, text: &str) {
    let find = |(path, bytes): (PathBuf, Vec<u8>)| {
        let at = (bytes.windows(text.len())).position(|found| found == text.as_bytes())?;
        path.starts_with(in_store("journal")).then_some((path, at))
    };
    let (path, at) = all_files(machine).into_iter().find_map(find).unwrap();
    machine.disk().flip_bit(path, at as u64 * 8);
}

fn lose_checkpoints(machine: &Machine) {
    machine.disk().remove(in_store("checkpoint-a"));
    machine.disk().flip_bit(in_store("checkpoint-b"), 300);
    assert!(matches!(machine.open(config()), Err(Error::Damaged { .. })));
}

#[test]
fn a_sound_store_is_left_as_it_is_and_an_open_one_is_refused() {
    let machine = specimen::crashed(Compression::Lz4);
    let before = all_files(&machine);
    assert_eq!(machine.repair().unwrap(), Repair::default());
    assert!(all_files(&machine) == before);
    let _broker = machine.open(config()).unwrap();
    assert!(matches!(machine.repair(), Err(Error::Locked { .. })));
}

#[test]
fn one_bad_frame_costs_one_write_and_the_files_are_kept() {
    let machine = specimen::crashed(Compression::Lz4);
    let mut truth = contents(&machine);
    damage_journal(&machine, "young-0@2 ");
    let before = all_files(&machine);

    let report = machine.repair().unwrap();
    let certain = report.lost.iter().filter(|loss| loss.certain);
    let certain = certain.map(|loss| (loss.partition.clone(), loss.offsets.clone()));
    assert_eq!(Vec::from_iter(certain), [(first("young"), 2..4)]);
    (truth.records).retain(|(name, offset), _| *name != first("young") || !(2..4).contains(offset));
    let found = contents(&machine);
    assert_eq!(found.records, truth.records);
    assert_eq!(found.facts["sequence"].as_ref().unwrap(), "Some(8)");

    let set_aside = report.set_aside.unwrap();
    for (path, bytes) in before {
        let copy = set_aside.join(path.strip_prefix(Machine::DIR).unwrap());
        let is_kept = |path| machine.disk().files().contains(path);
        assert!(is_kept(&path) || machine.disk().read(copy) == bytes);
    }
}

#[test]
fn the_offsets_of_a_lost_write_are_not_given_out_again() {
    let machine = Machine::new(0);
    let broker = machine.open(Config::default()).unwrap();
    broker.create_topic("log", TopicConfig::new(1)).unwrap();
    for value in ["kept", "doomed"] {
        broker.producer().send(Record::new("log", value)).unwrap();
    }
    broker.set_offsets("g", [(first("log"), 2.into())]).unwrap();
    machine.crash(Crash::Process);
    damage_journal(&machine, "doomed");
    machine.repair().unwrap();

    let broker = machine.open(Config::default()).unwrap();
    let sent = broker.producer().send(Record::new("log", "new")).unwrap();
    assert!(sent.offset >= 2);
    let mut consumer = broker.consumer("g").unwrap();
    consumer.subscribe(["log"]).unwrap();
    let messages = consumer.poll(std::time::Duration::ZERO).unwrap();
    assert!(
        messages
            .iter()
            .map(|message| message.offset())
            .eq([sent.offset])
    );
}

#[test]
fn records_whose_reference_or_topic_was_lost_are_found_in_their_files() {
    let machine = Machine::new(0);
    let broker = machine.open(config()).unwrap();
    broker.create_topic("big", TopicConfig::new(1)).unwrap();
    let sent = [1, 2].map(|byte| broker.producer().send(Record::new("big", [byte; 9000])));
    assert!(sent.iter().all(Result::is_ok));
    let truth = Contents::of(&broker).records;
    machine.crash(Crash::Process);
    machine.disk().remove(in_store("journal"));

    assert_eq!(machine.repair().unwrap().rebuilt_topics, ["big"]);
    assert_eq!(contents(&machine).records, truth);
}

#[test]
fn without_a_checkpoint_every_record_commit_and_job_comes_back() {
    let without_journal = specimen::closed();
    let truth = contents(&without_journal);
    without_journal.disk().remove(in_store("journal"));
    for machine in [
        specimen::crashed(Compression::Lz4),
        specimen::closed(),
        without_journal,
    ] {
        lose_checkpoints(&machine);
        let report = machine.repair().unwrap();
        assert!(report.lost.iter().all(|loss| !loss.certain), "{report:?}");
        assert_eq!(machine.verify().unwrap().damage, []);

        let found = contents(&machine);
        for (at, record) in &truth.records {
            assert_eq!(found.records.get(at), Some(record), "{at:?}");
        }
        for what in [
            "groups",
            "sequence",
            "jobs",
            "dead letters",
            "commit in events-0",
        ] {
            assert_eq!(
                found.facts[what].as_ref().unwrap(),
                truth.facts[what].as_ref().unwrap()
            );
        }
        for (partition, offsets) in &found.offsets {
            assert_eq!(offsets.end, truth.offsets[partition].end, "{partition}");
        }
    }
}

#[test]
fn without_a_checkpoint_settings_that_may_be_out_of_date_delete_nothing() {
    let machine = Machine::new(0);
    let broker = machine.open(config()).unwrap();
    let brief = TopicConfig::new(1).retention_time(std::time::Duration::from_secs(1));
    broker.create_topic("log", brief).unwrap();
    (0..5).for_each(|_| drop(broker.producer().send(Record::new("log", [0; 2000]))));
    let oldest = machine.disk().read(in_store("journal/000000.journal"));
    for round in 5..200 {
        broker
            .producer()
            .send(Record::new("log", [0; 2000]))
            .unwrap();
        if round == 20 {
            broker.alter_topic("log", TopicConfig::new(1)).unwrap();
        }
    }
    broker.close().unwrap();
    // As if it had been a free file ever since.
    machine
        .disk()
        .write(in_store("journal/000000.journal"), oldest);
    lose_checkpoints(&machine);
    assert_eq!(machine.repair().unwrap().rebuilt_topics, ["log"]);
    machine.advance(std::time::Duration::from_secs(60));
    assert_eq!(contents(&machine).records.len(), 200);
}

#[test]
fn without_a_checkpoint_an_emptied_partition_goes_on_from_its_readers() {
    let machine = Machine::new(0);
    let broker = machine.open(config()).unwrap();
    broker.create_topic("log", TopicConfig::new(1)).unwrap();
    broker
        .producer()
        .send(Record::new("log", [0; 9000]))
        .unwrap();
    broker.set_offsets("g", [(first("log"), 1.into())]).unwrap();
    let queue = broker.queue::<u32>("jobs").unwrap();
    queue.push(&1).unwrap();
    broker.clean().unwrap();
    let take = |queue: &logweir::Queue<u32>| queue.take(Default::default()).unwrap().unwrap();
    take(&queue).ack().unwrap();
    broker.close().unwrap();
    for topic in ["log", "jobs"] {
        (segment_files(machine.disk(), topic, "log").iter())
            .for_each(|log| machine.disk().remove(log));
    }
    machine.disk().remove(in_store("journal"));
    lose_checkpoints(&machine);
    machine.repair().unwrap();

    let broker = machine.open(config()).unwrap();
    assert_eq!(broker.offsets(&first("log")).unwrap().end, 1);
    let queue = broker.queue::<u32>("jobs").unwrap();
    assert_eq!(queue.push(&2).unwrap().offset, 1);
    assert_eq!(*take(&queue), 2);
}

#[test]
fn a_repair_that_is_cut_short_at_any_step_saves_as_much_when_it_is_run_again() {
    let harms: [fn(&Machine); 3] = [
        |machine| damage_journal(machine, "young-0@2 "),
        lose_checkpoints,
        |_| {},
    ];
    for harm in harms {
        let original = specimen::crashed(Compression::Lz4);
        original.crash(Crash::PowerCutLosingAll);
        let log = segment_files(original.disk(), "events", "log").remove(0);
        original.disk().flip_bit(&log, 9000 * 8);
        let damaged = original.disk().read(&log);
        harm(&original);
        let finished = original.fork(0);
        finished.repair().unwrap();
        finished.crash(Crash::PowerCutLosingAll);
        let truth = contents(&finished);
        assert_eq!(truth.unreadable, []);

        for steps in 0.. {
            let machine = original.fork(steps);
            machine.crash_after(steps);
            if machine.repair().is_ok() && machine.crashed_in().is_none() {
                break;
            }
            machine.crash([Crash::PowerCut, Crash::Process][steps as usize % 2]);
            if steps % 3 == 0 {
                // Someone's program may start first.
                drop(machine.open(config()));
            }
            machine.repair().unwrap();
            let found = contents(&machine);
            assert_eq!(found.records, truth.records, "after {steps} steps");
            assert_eq!(found.unreadable, []);
            assert!(
                all_files(&machine)
                    .iter()
                    .any(|(_, bytes)| *bytes == damaged)
            );
        }
    }
}
