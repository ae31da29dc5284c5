//! What reaches a recorder of the `metrics` crate.

use std::collections::BTreeMap;

use logweir::{Broker, Record, TopicConfig, TopicPartition};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

#[test]
fn writes_reads_and_syncs_are_reported() {
    let recorder = DebuggingRecorder::new();
    let broker = metrics::with_local_recorder(&recorder, Broker::temporary).unwrap();
    broker.create_topic("t", TopicConfig::new(1)).unwrap();
    broker
        .producer()
        .send_batch(vec![Record::new("t", [0; 100]); 5])
        .unwrap();
    assert_eq!(
        broker
            .read(&TopicPartition::new("t", 0), 2, 9)
            .unwrap()
            .len(),
        3
    );

    let snapshot = recorder.snapshotter().snapshot().into_vec().into_iter();
    let values: BTreeMap<_, _> = snapshot
        .map(|(key, .., value)| (key.key().name().to_owned(), value))
        .collect();
    assert_eq!(
        values["logweir_records_written_total"],
        DebugValue::Counter(5)
    );
    assert_eq!(
        values["logweir_bytes_written_total"],
        DebugValue::Counter(500)
    );
    assert_eq!(values["logweir_records_read_total"], DebugValue::Counter(3));
    assert!(
        matches!(&values["logweir_sync_seconds"], DebugValue::Histogram(syncs) if syncs.len() == 2)
    );
}
