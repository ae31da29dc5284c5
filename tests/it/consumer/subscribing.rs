//! By list, by pattern, by hand, and without a group.

use logweir::Error;

use super::*;

#[test]
fn a_group_resumes_from_its_commit_after_a_power_cut_and_other_groups_start_afresh() {
    let mut broker = broker_with(1, 10);
    let mut consumer = join(&broker, grouped().max_poll_records(4));
    assert_polls(&mut consumer, 0..4);
    consumer.commit().unwrap();
    assert_polls(&mut consumer, 4..8);

    broker.crash_and_restart();
    assert_fails!(consumer.poll(NOW), Error::Closed);
    assert_fails!(consumer.commit(), Error::Closed);
    assert_polls(&mut join(&broker, grouped()), 4..10);
    assert_polls(&mut join(&broker, grouped().group("other")), 0..10);
}

#[test]
fn consumers_without_a_group_each_read_everything_and_leave_no_trace() {
    let broker = broker_with(2, 3);
    let mut pair = [(); 2].map(|()| join(&broker, ConsumerConfig::default()));
    for consumer in &mut pair {
        assert_eq!(consumer.poll(NOW).unwrap().len(), 6);
        assert_fails!(consumer.commit(), Error::InvalidState { .. });
    }
    assert!(broker.groups().unwrap().is_empty());
}

#[test]
fn a_pattern_matches_whole_names_and_follows_topics_as_they_come_and_go() {
    let broker = TestBroker::new();
    create(&broker, "one", 1);
    create(&broker, "four", 1);
    let mut consumer = broker.consumer("g").unwrap();
    consumer.subscribe_pattern("one|__.*|our|new-.").unwrap();
    settle([&mut consumer]);
    assert_eq!(consumer.assignment(), [TopicPartition::new("one", 0)]);

    let new = TopicPartition::new("new-1", 0);
    create(&broker, "new-1", 1);
    send(&broker, &new, 2);
    broker.delete_topic("one").unwrap();
    assert_polls(&mut consumer, 0..2);
    assert_eq!(consumer.assignment(), [new]);
}

#[test]
fn the_ways_to_subscribe_exclude_each_other_until_unsubscribe() {
    let broker = broker_with(1, 1);
    let mut consumer = broker.consumer("g").unwrap();
    assert_fails!(consumer.poll(NOW), Error::InvalidState { .. });
    consumer.subscribe(["t"]).unwrap();
    assert_fails!(consumer.assign([t(0)]), Error::InvalidState { .. });
    assert_fails!(consumer.subscribe_pattern("t"), Error::InvalidState { .. });

    consumer.unsubscribe().unwrap();
    consumer.assign([t(0)]).unwrap();
    assert_fails!(consumer.subscribe(["t"]), Error::InvalidState { .. });
    assert_polls(&mut consumer, 0..1);
    consumer.assign([]).unwrap();
    assert_fails!(consumer.poll(NOW), Error::InvalidState { .. });
}

#[test]
fn a_new_subscription_replaces_the_old_and_keeps_its_place_in_what_stays() {
    let broker = broker_with(1, 3);
    let other = TopicPartition::new("u", 0);
    create(&broker, "u", 1);
    send(&broker, &other, 1);
    let mut consumer = join(&broker, grouped());
    assert_polls(&mut consumer, 0..3);
    consumer.subscribe(["t", "u"]).unwrap();
    assert_polls(&mut consumer, 0..1);

    consumer.subscribe(["u"]).unwrap();
    send(&broker, &t(0), 1);
    assert_polls(&mut consumer, 0..0);
    assert_eq!(consumer.assignment(), [other]);
}

#[test]
fn a_new_assign_keeps_the_position_and_pause_of_what_stays() {
    let broker = broker_with(3, 2);
    let mut consumer = broker.consumer_with(ConsumerConfig::default()).unwrap();
    consumer.assign([t(1), t(0), t(0)]).unwrap();
    assert_eq!(consumer.poll(NOW).unwrap().len(), 4);
    consumer.pause(&t(1)).unwrap();

    consumer.assign([t(2), t(1)]).unwrap();
    assert_eq!(
        (held(&consumer), consumer.paused()),
        (vec![1, 2], vec![t(1)])
    );
    assert_eq!(consumer.position(&t(1)).unwrap(), 2);
    assert_polls(&mut consumer, 0..2);
}

#[test]
fn a_bad_subscription_is_refused_and_the_old_one_stands() {
    let broker = broker_with(1, 1);
    let mut consumer = join(&broker, grouped());
    assert_fails!(consumer.subscribe(["t", "typo"]), Error::UnknownTopic { topic } if topic == "typo");
    assert_polls(&mut consumer, 0..1);

    let mut other = broker.consumer("g").unwrap();
    assert_fails!(
        other.assign([t(0), t(1)]),
        Error::UnknownPartition { count: 1, .. }
    );
    assert_fails!(other.subscribe_pattern("a)|(b"), Error::InvalidName { .. });
    assert_fails!(
        other.subscribe(["__consumer_offsets"]),
        Error::UnknownTopic { .. }
    );
    assert!(other.assignment().is_empty());
}

#[test]
fn bad_settings_are_refused_when_the_consumer_is_made() {
    let broker = TestBroker::new();
    let make = |config| broker.consumer_with(config);
    assert_fails!(broker.consumer(""), Error::InvalidName { .. });
    assert_fails!(
        make(grouped().instance_id("a b")),
        Error::InvalidName { .. }
    );
    assert_fails!(
        make(grouped().max_poll_records(0)),
        Error::InvalidConfig { .. }
    );
    assert_fails!(
        make(grouped().max_poll_interval(NOW)),
        Error::InvalidConfig { .. }
    );
    assert_fails!(
        make(ConsumerConfig::default().instance_id("a")),
        Error::InvalidConfig { .. }
    );
}

#[test]
fn a_recreated_topic_refuses_the_old_commit_and_is_read_from_its_start() {
    let mut broker = broker_with(1, 10);
    let calls = Calls::default();
    let mut old = calls.join(&broker, "A", grouped());
    let batch = assert_polls(&mut old, 0..10);
    old.commit().unwrap();

    broker.delete_topic("t").unwrap();
    create(&broker, "t", 1);
    send(&broker, &t(0), 5);
    assert_fails!(old.commit(), Error::UnknownTopic { .. });
    assert_polls(&mut old, 0..5);
    assert_eq!(
        calls.take(),
        ["A assigned [0]", "A lost [0]", "A assigned [0]"]
    );
    assert_fails!(old.commit_batch(&batch), Error::UnknownTopic { .. });

    broker.crash_and_restart();
    assert_polls(&mut join(&broker, grouped()), 0..5);
}

#[test]
fn a_consumer_is_told_when_a_topic_that_it_assigned_itself_is_deleted() {
    let broker = broker_with(1, 1);
    let other = TopicPartition::new("u", 0);
    create(&broker, "u", 1);
    let mut consumer = broker.consumer("g").unwrap();
    consumer.assign([t(0), other.clone()]).unwrap();

    broker.delete_topic("u").unwrap();
    assert_fails!(consumer.poll(NOW), Error::UnknownTopic { topic } if topic == "u");
    assert_eq!(consumer.assignment(), [t(0)]);
    assert_polls(&mut consumer, 0..1);
}

#[test]
fn properties_start_from_kafkas_defaults() {
    let broker = broker_with(1, 3);
    let mut consumer = join(
        &broker,
        ConsumerConfig::from_properties([("group.id", "g")]).unwrap(),
    );
    assert_polls(&mut consumer, 0..0);
    send(&broker, &t(0), 2);
    assert_polls(&mut consumer, 3..5);
    broker.advance(5 * SECOND);
    assert_polls(&mut consumer, 0..0);
    assert_eq!(committed(&broker, 0), Some(5));
}

#[test]
fn a_consumer_without_a_group_keeps_its_place_when_partitions_are_added() {
    let broker = broker_with(1, 0);
    let kafkas_defaults = ConsumerConfig::from_properties([("client.id", "tail")]).unwrap();
    let mut consumer = join(&broker, kafkas_defaults);
    settle([&mut consumer]);
    send(&broker, &t(0), 2);
    broker.alter_topic("t", TopicConfig::new(2)).unwrap();
    assert_polls(&mut consumer, 0..2);
}
