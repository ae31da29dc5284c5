//! Every way to commit, and what each refuses.

use std::sync::mpsc;

use logweir::{Commit, Error, SeekTo};

use super::*;

#[test]
fn batches_commit_in_order_and_none_is_passed_over() {
    let broker = broker_with(1, 6);
    let mut consumer = join(&broker, grouped().max_poll_records(2));
    let [first, second, third] = [0..2, 2..4, 4..6].map(|range| assert_polls(&mut consumer, range));
    assert_fails!(consumer.commit_batch(&third), Error::Skipped { offsets, .. } if offsets == (0..4));
    consumer.commit_batch(&first).unwrap();
    assert_eq!(committed(&broker, 0), Some(2));
    consumer.commit_batch(&second).unwrap();
    consumer.commit_batch(&first).unwrap();
    assert_eq!(
        committed(&broker, 0),
        Some(4),
        "an old batch takes nothing back"
    );
}

#[test]
fn a_seek_passes_over_uncommitted_messages_on_purpose() {
    let broker = broker_with(1, 6);
    let mut consumer = join(&broker, grouped().max_poll_records(2));
    let before = assert_polls(&mut consumer, 0..2);
    consumer.seek(&t(0), SeekTo::Offset(4)).unwrap();
    let after = assert_polls(&mut consumer, 4..6);
    consumer.commit_batch(&after).unwrap();
    assert_fails!(consumer.commit_batch(&before), Error::Fenced { .. });
    assert_eq!(committed(&broker, 0), Some(6));
}

#[test]
fn a_message_commits_itself_and_those_before_it() {
    let broker = broker_with(1, 5);
    let mut consumer = join(&broker, grouped());
    let batch = assert_polls(&mut consumer, 0..5);
    consumer
        .commit_message(&batch.iter().nth(2).unwrap())
        .unwrap();
    assert_eq!(committed(&broker, 0), Some(3));
    consumer.commit().unwrap();
    assert_eq!(committed(&broker, 0), Some(5));
}

#[test]
fn chosen_offsets_keep_their_metadata_and_may_go_back_but_not_past_the_end() {
    let mut broker = broker_with(2, 5);
    let mut consumer = broker.consumer("g").unwrap();
    let noted = |offset, length| Commit {
        offset,
        metadata: "é".repeat(length),
    };
    consumer.commit_offsets([(t(0), 5.into())]).unwrap();
    consumer.commit_offsets([(t(0), noted(2, 4096))]).unwrap();

    let mut with_good = |bad| consumer.commit_offsets([(t(1), 1.into()), bad]);
    assert_fails!(
        with_good((t(0), 6.into())),
        Error::OffsetOutOfRange { offset: 6, .. }
    );
    assert_fails!(with_good((t(0), noted(1, 4097))), Error::TooLarge { .. });
    assert_fails!(with_good((t(2), 0.into())), Error::UnknownPartition { .. });
    broker.crash_and_restart();
    assert_eq!(broker.committed("g", &t(0)).unwrap(), Some(noted(2, 4096)));
    assert_eq!(committed(&broker, 1), None);
}

#[test]
fn commit_stores_the_position_again_after_a_chosen_offset() {
    let broker = broker_with(1, 5);
    let mut consumer = join(&broker, grouped());
    assert_polls(&mut consumer, 0..5);
    consumer.commit().unwrap();
    consumer.commit_offsets([(t(0), 1.into())]).unwrap();
    consumer.commit().unwrap();
    assert_eq!(committed(&broker, 0), Some(5));
}

#[test]
fn an_assigned_consumer_commits_only_what_no_member_owns() {
    let broker = broker_with(1, 3);
    let mut outsider = broker.consumer("g").unwrap();
    outsider.assign([t(0)]).unwrap();
    assert_polls(&mut outsider, 0..3);
    let mut member = join(&broker, grouped());
    settle([&mut member]);
    assert_fails!(outsider.commit(), Error::Fenced { .. });
    drop(member);
    outsider.commit().unwrap();
    assert_eq!(committed(&broker, 0), Some(3));
}

#[test]
fn of_two_assigned_consumers_only_one_commits_the_same_batch() {
    let broker = broker_with(1, 3);
    let [mut a, mut b] = [(); 2].map(|()| broker.consumer("g").unwrap());
    let [of_a, of_b] = [&mut a, &mut b].map(|consumer| {
        consumer.assign([t(0)]).unwrap();
        assert_polls(consumer, 0..3)
    });
    a.commit_batch(&of_a).unwrap();
    assert_fails!(b.commit_batch(&of_b), Error::Fenced { .. });

    b.rewind().unwrap();
    send(&broker, &t(0), 1);
    let next = assert_polls(&mut b, 3..4);
    b.commit_batch(&next).unwrap();
}

#[test]
fn messages_that_no_group_polled_cannot_be_committed() {
    let broker = broker_with(1, 3);
    let read = broker.read(&t(0), 0, 3).unwrap();
    assert_fails!(
        join(&broker, grouped()).commit_batch(&read),
        Error::InvalidState { .. }
    );
}

#[test]
fn auto_commit_stores_only_what_earlier_polls_returned_and_only_when_due() {
    let broker = broker_with(1, 8);
    let mut consumer = join(
        &broker,
        grouped().auto_commit(5 * SECOND).max_poll_records(2),
    );
    assert_polls(&mut consumer, 0..2);
    assert_polls(&mut consumer, 2..4);
    broker.advance(5 * SECOND);
    assert_eq!(committed(&broker, 0), None);
    assert_polls(&mut consumer, 4..6);
    assert_eq!(committed(&broker, 0), Some(4));
    drop(consumer);
    assert_eq!(committed(&broker, 0), Some(4));
}

#[test]
fn auto_commit_precedes_a_hand_over_and_a_close_even_after_a_wakeup() {
    let broker = broker_with(2, 3);
    let mut a = join(&broker, grouped().auto_commit(LONG));
    settle([&mut a]);
    let mut b = join(&broker, grouped());
    settle([&mut a]);
    assert_polls(&mut b, 0..0);

    send(&broker, &t(0), 1);
    assert_polls(&mut a, 3..4);
    a.wakeup_handle().wakeup();
    a.close().unwrap();
    assert_eq!(committed(&broker, 0), Some(4));
}

#[test]
fn callbacks_run_in_order_before_a_later_commit_returns() {
    let broker = Broker::temporary().unwrap();
    create(&broker, "t", 1);
    send(&broker, &t(0), 3);
    let mut consumer = join(&broker, grouped().max_poll_records(1));
    let (sender, calls) = mpsc::channel();
    for offset in 0..3 {
        assert_polls(&mut consumer, offset..offset + 1);
        let sender = sender.clone();
        consumer.commit_then(move |outcome| sender.send((offset, outcome.is_ok())).unwrap());
    }
    consumer.commit_offsets([]).unwrap();
    assert_eq!(
        calls.try_iter().collect::<Vec<_>>(),
        [(0, true), (1, true), (2, true)]
    );
    assert_eq!(committed(&broker, 0), Some(3));
}

#[test]
fn a_callback_hears_of_a_refusal_and_runs_even_if_the_consumer_is_dropped() {
    let broker = broker_with(1, 1);
    let mut consumer = join(&broker, grouped());
    assert_polls(&mut consumer, 0..1);
    broker.delete_topic("t").unwrap();
    let (sender, calls) = mpsc::channel();
    consumer.commit_then(move |outcome| sender.send(outcome).unwrap());
    drop(consumer);
    assert_fails!(
        calls.recv_timeout(LONG).unwrap(),
        Error::UnknownTopic { .. }
    );
}

#[test]
fn a_wakeup_does_not_stop_a_commit_and_a_quiet_group_keeps_its_offsets() {
    let mut broker = broker_with(1, 3);
    let mut consumer = join(&broker, grouped());
    assert_polls(&mut consumer, 0..3);
    consumer.wakeup_handle().wakeup();
    consumer.commit_async().unwrap().wait().unwrap();
    broker.advance(30 * 24 * 3600 * SECOND);
    broker.crash_and_restart();
    assert_eq!(committed(&broker, 0), Some(3));
}
