//! Input that is deleted, damaged or large.

use logweir::{Error, TopicPartition};

use super::*;

fn copying(builder: Builder) -> Topology {
    describe_with(builder, |builder| {
        builder.stream(&text("l")).to(&text("out"))
    })
}

fn input() -> TopicPartition {
    TopicPartition::new("l", 0)
}

/// Sends three records, and deletes the first two.
fn send_and_delete(broker: &Broker) {
    for value in ["a", "b", "c"] {
        send(broker, "l", "k", value, 0);
    }
    let end = broker.offsets(&input()).unwrap().end;
    broker.delete_records(&input(), end - 1).unwrap();
}

#[test]
fn input_that_is_deleted_unprocessed_stops_the_application_until_it_is_moved_on() {
    let (broker, topology) = (broker(1), copying(Builder::new("app")));
    // Even a run that found nothing marks where the application's input starts.
    run(&topology, &broker);
    send_and_delete(&broker);
    for _ in 0..2 {
        let outcome = topology.instance(&broker).unwrap().run_until_idle();
        let message = outcome.unwrap_err().to_string();
        assert!(
            message.starts_with("offsets 0..2 of l-0 were deleted"),
            "{message}"
        );
    }
    assert!(broker.messages("out").is_empty());

    broker.set_offsets("app", [(input(), 2.into())]).unwrap();
    run(&topology, &broker);
    broker.assert_values("out", ["c"]);
}

#[test]
fn deleted_input_is_counted_once_if_the_user_chose_to_go_on() {
    let (broker, topology) = (broker(1), copying(Builder::new("app").skip_deleted(true)));
    run(&topology, &broker);
    send_and_delete(&broker);
    assert_eq!(run(&topology, &broker).deleted, 2);
    send(&broker, "l", "k", "d", 0);
    broker.delete_records(&input(), 4).unwrap();
    assert_eq!(run(&topology, &broker).deleted, 1);
    assert_eq!(run(&topology, &broker).deleted, 0);
    broker.assert_values("out", ["c"]);
}

#[test]
fn a_new_application_starts_at_the_oldest_record_that_is_left() {
    let broker = broker(1);
    send_and_delete(&broker);
    assert_eq!(run(&copying(Builder::new("app")), &broker).deleted, 0);
    broker.assert_values("out", ["c"]);
}

#[test]
fn damaged_input_stops_the_application_with_all_before_it_committed() {
    let (mut broker, topology) = (broker(1), copying(Builder::new("app")));
    let value = |number: u64| format!("{number:>1000}");
    (0..300).for_each(|number| send(&broker, "l", "k", &value(number), 0));
    broker.restart();
    let log = crate::support::files::active_segment(broker.disk(), "l");
    broker
        .disk()
        .flip_bit(&log, 4 * broker.disk().file_len(&log));
    broker.restart();

    let outcome = topology.instance(&broker).unwrap().run_until_idle();
    let Err(Error::Corrupt { offsets, .. }) = outcome else {
        panic!("the damage was not reported: {outcome:?}");
    };
    assert!(offsets.start > 0 && offsets.end < 300, "{offsets:?}");
    broker.assert_values("out", (0..offsets.start).map(value));

    broker
        .set_offsets("app", [(input(), offsets.end.into())])
        .unwrap();
    run(&topology, &broker);
    broker.assert_values("out", (0..offsets.start).chain(offsets.end..300).map(value));
}

#[test]
fn a_backlog_of_large_records_is_not_read_again_for_each_transaction() {
    let mut broker = broker(1);
    let value = "x".repeat(200_000);
    (0..100).for_each(|_| send(&broker, "l", "k", &value, 0));
    broker.disk().set_mappings(false, false);
    broker.restart();
    let before = broker.disk().counts().bytes_read;
    assert_eq!(run(&copying(Builder::new("app")), &broker).processed, 100);
    let read = broker.disk().counts().bytes_read - before;
    assert!((20_000_000..60_000_000).contains(&read), "{read}");
}
