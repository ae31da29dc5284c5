//! Listing, describing, resetting and deleting groups.

use logweir::{Error, SeekTo};

use super::*;

#[test]
fn a_group_exists_from_its_first_subscribe_until_it_is_deleted() {
    let mut broker = broker_with(1, 3);
    let mut consumer = join(&broker, grouped());
    drop(join(&broker, grouped().group("a")));
    assert_polls(&mut consumer, 0..3);
    consumer.commit().unwrap();
    assert_fails!(broker.delete_group("g"), Error::GroupInUse { .. });
    broker.crash_and_restart();
    assert_eq!(broker.groups().unwrap(), ["a", "g"]);

    broker.delete_group("g").unwrap();
    broker.crash_and_restart();
    assert_eq!(broker.groups().unwrap(), ["a"]);
    assert_eq!(committed(&broker, 0), None);
    assert_fails!(broker.delete_group("g"), Error::UnknownGroup { .. });
    assert_fails!(broker.describe_group("g"), Error::UnknownGroup { .. });
}

#[test]
fn a_description_has_the_members_their_partitions_and_the_lag() {
    let broker = broker_with(2, 5);
    let mut a = join(&broker, grouped().instance_id("a").max_poll_records(2));
    let mut b = join(&broker, grouped());
    assert_polls(&mut a, 0..2);
    a.commit().unwrap();
    assert!(!broker.describe_group("g").unwrap().settled);
    settle([&mut b]);

    let group = broker.describe_group("g").unwrap();
    let members: Vec<_> = group
        .members
        .iter()
        .map(|m| (&*m.id, numbers(&m.assignment)))
        .collect();
    assert_eq!(
        members,
        [("a", vec![0]), (&*b.member_id().unwrap(), vec![1])]
    );
    let progress = group
        .partitions
        .iter()
        .map(|p| (p.commit.as_ref().map(|c| c.offset), p.end, p.lag));
    assert_eq!(
        progress.collect::<Vec<_>>(),
        [(Some(2), 5, 3), (None, 5, 5)]
    );
    assert_eq!((group.settled, group.lag()), (true, 8));
}

#[test]
fn a_reset_stays_inside_each_partition_and_needs_a_group_without_members() {
    let broker = broker_with(2, 3);
    send(&broker, &t(1), 7);
    let reset = |to| {
        broker.reset_offsets("g", "t", to).unwrap();
        [0, 1].map(|number| committed(&broker, number).unwrap())
    };
    assert_eq!(reset(SeekTo::End), [3, 10]);
    assert_eq!(reset(SeekTo::Offset(5)), [3, 5]);
    assert_eq!(reset(SeekTo::Time(i64::MAX)), [3, 10]);
    assert_eq!(reset(SeekTo::Beginning), [0, 0]);
    assert_fails!(
        broker.reset_offsets("g", "typo", SeekTo::End),
        Error::UnknownTopic { .. }
    );

    let _member = join(&broker, grouped());
    assert_fails!(
        broker.reset_offsets("g", "t", SeekTo::End),
        Error::GroupInUse { .. }
    );
    assert_fails!(
        broker.set_offsets("g", [(t(0), 1.into())]),
        Error::GroupInUse { .. }
    );
    assert_eq!(committed(&broker, 0), Some(0));
}

#[test]
fn deleting_a_topic_forgets_its_offsets_and_the_groups_that_had_no_other() {
    let broker = broker_with(1, 3);
    broker.set_offsets("g", [(t(0), 2.into())]).unwrap();
    broker.delete_topic("t").unwrap();
    assert!(broker.groups().unwrap().is_empty());
    create(&broker, "t", 1);
    assert_eq!(committed(&broker, 0), None);
}

/// A broker whose topic `t` deletes what is consumed, and holds ten records.
fn consuming_broker() -> TestBroker {
    let broker = TestBroker::new();
    broker
        .create_topic("t", TopicConfig::new(1).delete_consumed(true))
        .unwrap();
    send(&broker, &t(0), 10);
    broker
}

fn start_after_cleaning(broker: &Broker) -> u64 {
    broker.clean().unwrap();
    broker.offsets(&t(0)).unwrap().start
}

#[test]
fn records_wait_for_a_group_from_its_first_subscribe_or_assign_until_it_is_deleted() {
    let ways: [fn(&mut Consumer) -> logweir::Result<()>; 3] = [
        |consumer| consumer.subscribe(["t"]),
        |consumer| consumer.subscribe_pattern("."),
        |consumer| consumer.assign([t(0)]),
    ];
    for enrol in ways {
        let mut broker = consuming_broker();
        assert_eq!(start_after_cleaning(&broker), 0);
        enrol(&mut broker.consumer("slow").unwrap()).unwrap();
        broker.reset_offsets("g", "t", SeekTo::End).unwrap();
        broker.crash_and_restart();
        assert_eq!(start_after_cleaning(&broker), 0);
        broker.delete_group("slow").unwrap();
        assert_eq!(start_after_cleaning(&broker), 10);
    }
}

#[test]
fn a_topic_made_anew_waits_for_a_member_that_has_not_polled_since() {
    let broker = consuming_broker();
    let _slow = join(&broker, grouped().group("slow"));
    let config = broker.describe_topic("t").unwrap().config;
    broker.delete_topic("t").unwrap();
    broker.create_topic("t", config).unwrap();
    send(&broker, &t(0), 10);
    broker.reset_offsets("g", "t", SeekTo::End).unwrap();
    assert_eq!(start_after_cleaning(&broker), 0);
}
