//! Files that make no sense though their checksums hold: a seeded sample, and what fuzzing found.

use logweir::{Compression, Error, Record};

use crate::support::effort;
use crate::support::files::segment_files;
use crate::support::forgery::try_forgery;
use crate::support::specimen::{self, Contents};

#[test]
fn no_forged_file_causes_a_panic() {
    let original = specimen::crashed(Compression::Lz4);
    for seed in 0..150 * effort() {
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan: Vec<_> = (0..rng.usize(8..27)).map(|_| rng.u8(..)).collect();
        println!("{plan:?}");
        try_forgery(&original, &plan);
    }
}

#[test]
fn an_index_that_points_into_a_block_is_passed_over() {
    let machine = specimen::closed();
    let truth = Contents::of(&machine.open_read_only().unwrap());
    let index = segment_files(machine.disk(), "events", "index").remove(0);
    let original = machine.disk().read(&index);
    for at in 5..original.len() {
        let mut edited = original.clone();
        edited[at] ^= 2;
        logweir::fuzzing::reseal("0.index", &original, &mut edited);
        machine.disk().write(&index, edited);
        let found = Contents::of(&machine.open_read_only().unwrap());
        assert_eq!(found.lines(), truth.lines());
    }
}

#[test]
fn compaction_refuses_records_that_are_out_of_order() {
    let machine = specimen::closed();
    let log = segment_files(machine.disk(), "table", "log").remove(0);
    let original = machine.disk().read(&log);
    let mut edited = original.clone();
    // The block claims its offsets, but its first marker now skips past them.
    let gap = original[52..].windows(2).position(|bytes| bytes == [9, 1]);
    edited[52 + gap.unwrap() + 1] = 100;
    logweir::fuzzing::reseal("0.log", &original, &mut edited);
    machine.disk().write(&log, edited);

    let broker = machine.open(specimen::config()).unwrap();
    broker
        .producer()
        .send(Record::new("table", "new").key("k0"))
        .unwrap();
    assert!(matches!(broker.clean(), Err(Error::Corrupt { path, .. }) if path == log));
}
