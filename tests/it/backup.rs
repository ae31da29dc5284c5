//! Backups and read-only views under power cuts, damage and deletion.

use logweir::testing::{Crash, Machine};
use logweir::{Compression, Config, Durability, Error, Record, TopicConfig};

use crate::support::files::segment_files;
use crate::support::history::{History, cramped};
use crate::support::specimen::{self, Contents, config, first};

#[test]
fn a_backup_holds_everything_and_outlives_a_power_cut() {
    for is_live in [true, false] {
        let machine = specimen::crashed(Compression::Lz4);
        let broker = match is_live {
            true => machine.open(config()).unwrap(),
            false => machine.open_read_only().unwrap(),
        };
        let truth = Contents::of(&broker).lines();
        let report = broker.backup("/backups/monday").unwrap();
        assert_eq!(report.records, machine.verify().unwrap().records);
        let again = broker.backup("/backups/monday");
        assert!(matches!(again, Err(Error::InvalidState { .. })));

        machine.crash(Crash::PowerCutLosingAll);
        let copy = machine.open_at("/backups/monday", config()).unwrap();
        assert_eq!(Contents::of(&copy).lines(), truth);
    }
}

#[test]
fn a_backup_that_is_cut_short_never_passes_for_a_whole_one() {
    let original = specimen::closed();
    let truth = Contents::of(&original.open_read_only().unwrap()).lines();
    for steps in 0.. {
        let machine = original.fork(steps);
        let view = machine.open_read_only().unwrap();
        machine.crash_after(steps);
        if view.backup("/copy").is_ok() {
            break;
        }
        machine.crash(Crash::PowerCut);
        let has_records = |path: &std::path::PathBuf| path.starts_with("/copy/partitions");
        let is_begun = machine.disk().files().iter().any(has_records);
        match machine.open_at("/copy", config()) {
            Ok(copy) if is_begun => assert_eq!(Contents::of(&copy).lines(), truth),
            Ok(_) | Err(Error::Damaged { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_backup_of_a_damaged_segment_fails_and_names_it() {
    let machine = specimen::closed();
    let log = segment_files(machine.disk(), "events", "log").remove(0);
    machine.disk().flip_bit(&log, 8000);
    let result = machine.open(config()).unwrap().backup("/copy");
    assert!(matches!(result, Err(Error::Corrupt { path, .. }) if path == log));
}

#[test]
fn a_backup_of_an_outdated_view_moves_on_to_a_newer_one() {
    let machine = specimen::closed();
    let (broker, view) = (
        machine.open(config()).unwrap(),
        machine.open_read_only().unwrap(),
    );
    broker
        .producer()
        .send(Record::new("events", [1; 9000]).partition(1))
        .unwrap();
    broker.delete_records(&first("events"), 40).unwrap();
    broker.delete_topic("packed").unwrap();
    view.backup("/copy").unwrap();
    let copy = machine.open_at("/copy", config()).unwrap();
    assert_eq!(*copy.recovery(), Default::default());
    assert_eq!(Contents::of(&copy).lines(), Contents::of(&broker).lines());
}

#[test]
fn a_view_shows_what_an_open_would_keep_and_no_power_cut_takes_that_back() {
    for seed in 0..60 * crate::support::effort() {
        let durability = [Durability::Synced, Durability::Buffered][seed as usize % 2];
        let (machine, mut history) = (Machine::new(seed), History::new(seed));
        let broker = machine.open(cramped(durability)).unwrap();
        machine.crash_after(10 + seed % 60 * 3);
        while history.step(&broker).is_ok() {}
        machine.crash([Crash::Process, Crash::Process, Crash::PowerCut][seed as usize % 3]);

        let opened = machine.fork(seed).open(cramped(durability)).unwrap();
        let kept = History::new(seed).find_in(&opened, 0..=history.steps);
        let before = machine.disk().counts();
        let view = machine.open_read_only().unwrap();
        kept.assert_is_in(&view);
        let after = machine.disk().counts();
        assert_eq!(after.steps - after.syncs, before.steps - before.syncs);
        assert_eq!(after.mappings, before.mappings);

        machine.crash(Crash::PowerCutLosingAll);
        kept.assert_is_in(&machine.open(cramped(durability)).unwrap());
    }
}

#[test]
fn a_refresh_without_news_reads_next_to_nothing() {
    let machine = Machine::new(0);
    let broker = machine.open(Config::default()).unwrap();
    broker.create_topic("log", TopicConfig::new(1)).unwrap();
    broker
        .producer()
        .send(Record::new("log", [0; 50_000]))
        .unwrap();
    let mut view = machine.open_read_only().unwrap();
    let before = machine.disk().counts().bytes_read;
    assert!(!view.refresh().unwrap());
    assert!(machine.disk().counts().bytes_read - before < 1000);
}
