//! What a poll returns, and what ends its wait.

use std::thread;

use logweir::{Error, OffsetReset, SeekTo};

use super::*;

fn places(messages: &Messages) -> Vec<(u32, u64)> {
    messages
        .iter()
        .map(|message| (message.partition(), message.offset()))
        .collect()
}

#[test]
fn max_poll_records_caps_the_whole_poll_and_a_busy_partition_starves_no_other() {
    let broker = broker_with(3, 2);
    send(&broker, &t(0), 1000);
    let mut consumer = join(&broker, grouped().max_poll_records(3));
    assert_eq!(
        places(&consumer.poll(NOW).unwrap()),
        [(0, 0), (0, 1), (0, 2)]
    );
    assert_eq!(
        places(&consumer.poll(NOW).unwrap()),
        [(1, 0), (1, 1), (2, 0)]
    );
    assert_eq!(
        places(&consumer.poll(NOW).unwrap()),
        [(0, 3), (0, 4), (0, 5)]
    );
    assert_eq!(
        places(&consumer.poll(NOW).unwrap()),
        [(2, 1), (0, 6), (0, 7)]
    );
}

#[test]
fn byte_limits_cut_a_poll_short_but_never_to_nothing() {
    let broker = broker_with(2, 10);
    let first_poll = |config| join(&broker, config).poll(NOW).unwrap().len();
    assert_eq!(first_poll(grouped().fetch_max_bytes(0)), 1);
    assert!((4..=5).contains(&first_poll(grouped().fetch_max_bytes(450))));
    assert_eq!(first_poll(grouped().max_partition_fetch_bytes(1)), 2);
}

#[test]
fn a_pause_keeps_the_position_of_a_seek() {
    let broker = broker_with(1, 5);
    let mut consumer = join(&broker, grouped());
    assert_polls(&mut consumer, 0..5);
    consumer.commit().unwrap();
    consumer.seek(&t(0), SeekTo::Offset(2)).unwrap();
    consumer.pause(&t(0)).unwrap();
    send(&broker, &t(0), 1);
    assert_polls(&mut consumer, 0..0);
    consumer.resume(&t(0)).unwrap();
    assert_polls(&mut consumer, 2..6);
}

#[test]
fn a_wakeup_is_raised_once_and_before_any_message() {
    let broker = broker_with(1, 3);
    let mut consumer = join(&broker, grouped());
    consumer.wakeup_handle().wakeup();
    consumer.wakeup_handle().wakeup();
    assert_fails!(consumer.poll(NOW), Error::Wakeup);
    assert_polls(&mut consumer, 0..3);
}

#[test]
fn an_error_waits_until_the_messages_already_gathered_are_returned() {
    let broker = broker_with(2, 3);
    let mut consumer = broker
        .consumer_with(grouped().offset_reset(OffsetReset::None))
        .unwrap();
    consumer.assign([t(0), t(1)]).unwrap();
    consumer.seek(&t(0), SeekTo::Beginning).unwrap();
    assert_polls(&mut consumer, 0..3);
    assert_fails!(consumer.poll(NOW), Error::NoOffset { partition } if partition == t(1));
}

#[test]
fn a_failing_partition_does_not_hold_up_the_others() {
    let broker = broker_with(2, 3);
    let mut consumer = broker
        .consumer_with(grouped().offset_reset(OffsetReset::None))
        .unwrap();
    consumer.assign([t(0), t(1)]).unwrap();
    consumer.seek(&t(1), SeekTo::Beginning).unwrap();
    assert_fails!(consumer.poll(NOW), Error::NoOffset { .. });
    assert_polls(&mut consumer, 0..3);
}

#[test]
fn a_poll_gives_what_it_has_at_its_timeout() {
    let broker = broker_with(1, 0);
    let mut consumer = join(&broker, grouped().fetch_min_bytes(1 << 20));
    assert!(consumer.poll(SECOND / 100).unwrap().is_empty());
    send(&broker, &t(0), 2);
    assert_eq!(consumer.poll(SECOND / 100).unwrap().len(), 2);
}

#[test]
fn polling_until_caught_up_waits_for_the_assignment_and_stops_at_the_end() {
    let broker = broker_with(2, 5);
    let mut first = join(&broker, grouped());
    settle([&mut first]);
    let mut second = join(&broker, grouped().max_poll_records(2));
    assert!(
        second
            .poll_until_caught_up(NOW)
            .unwrap()
            .unwrap()
            .is_empty()
    );
    settle([&mut first]);

    let mut read = Vec::new();
    while let Some(batch) = second.poll_until_caught_up(Duration::MAX).unwrap() {
        read.extend(offsets(&batch));
    }
    assert_eq!(read, [0, 1, 2, 3, 4]);
}

#[test]
fn every_record_crosses_from_a_producer_to_a_poll_that_has_no_timeout() {
    let broker = broker_with(2, 0);
    let mut consumer = join(&broker, grouped());
    let (seen, wait_until_seen) = std::sync::mpsc::channel();
    let reader = thread::spawn(move || {
        loop {
            seen.send(consumer.poll(Duration::MAX)?.len()).unwrap();
        }
    });
    for round in 0..2000 {
        send(&broker, &t(round % 2), 1);
        assert_eq!(wait_until_seen.recv_timeout(LONG), Ok(1));
    }
    broker.close().unwrap();
    let ended: logweir::Result<()> = reader.join().unwrap();
    assert_fails!(ended, Error::Closed);
}

#[test]
fn the_receiver_is_ready_whenever_a_poll_has_work_and_quiet_otherwise() {
    let broker = broker_with(1, 3);
    let mut consumer = join(&broker, grouped().max_poll_records(2));
    let ready = consumer.ready();
    let serve = |consumer: &mut Consumer| {
        let batches = ready
            .try_iter()
            .map(|()| offsets(&consumer.poll(NOW).unwrap()));
        batches.flatten().collect::<Vec<_>>()
    };
    assert_eq!(serve(&mut consumer), [0, 1, 2]);
    send(&broker, &t(0), 1);
    assert_eq!(serve(&mut consumer), [3]);
    consumer.seek(&t(0), SeekTo::Offset(2)).unwrap();
    assert_eq!(serve(&mut consumer), [2, 3]);

    broker.close().unwrap();
    crossbeam_channel::select! {
        recv(ready) -> _ => assert_fails!(consumer.poll(NOW), Error::Closed),
        default => panic!("the close went unnoticed"),
    }
}

#[test]
fn a_quiet_receiver_is_ready_after_subscribing() {
    let broker = broker_with(1, 0);
    let mut consumer = broker.consumer("g").unwrap();
    consumer.assign([t(0)]).unwrap();
    let ready = consumer.ready();
    for () in ready.try_iter() {
        assert_polls(&mut consumer, 0..0);
    }
    consumer.unsubscribe().unwrap();
    consumer.subscribe(["t"]).unwrap();
    send(&broker, &t(0), 1);

    assert_eq!(ready.try_recv(), Ok(()));
    assert_polls(&mut consumer, 0..1);
}

#[test]
fn a_consumer_can_be_shared_and_sent() {
    fn assert_handle<T: Send + Sync + std::fmt::Debug + 'static>() {}
    assert_handle::<Consumer>();
    assert_handle::<logweir::WakeupHandle>();
}
