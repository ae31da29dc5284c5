//! A backlog gives the results that it would have given had it come live.

use logweir::streams::{Instance, JoinWindow, Windows};

use super::*;

/// Records big enough that the backlog takes several transactions. Each value starts with `same`.
fn send_backlog(broker: &Broker, topic: &str, key: impl Fn(i64) -> String) {
    let value = format!("same{}", " ".repeat(8000));
    let record = |time| Record::new(topic, &value).key(key(time)).timestamp(time);
    broker.producer().send_batch((0..400).map(record)).unwrap();
}

#[test]
fn an_instance_that_runs_ahead_makes_no_repartitioned_record_late() {
    let broker = broker(4);
    let topology = topology(|builder| {
        let rekeyed = builder
            .stream(&text("l"))
            .key_by(|value| value.trim().to_owned());
        let windows = Windows::tumbling(ms(10)).grace(ms(0));
        let counts = rekeyed.window(windows).late_to(&text("late")).count("n");
        counts
            .final_results()
            .map_key(|one| one.key)
            .to(&numbers("out"));
    });
    let mut instances = [(); 2].map(|()| topology.instance(&broker).unwrap());
    Instance::run_all_until_idle(&mut instances).unwrap();
    send_backlog(&broker, "l", |time| time.to_string());
    instances[0].run_until_idle().unwrap();
    Instance::run_all_until_idle(&mut instances).unwrap();
    send(&broker, "l", "last", "same", 1000);
    Instance::run_all_until_idle(&mut instances).unwrap();
    broker.assert_values("out", ["10"; 40]);
}

#[test]
fn a_stream_joined_with_its_own_repartitioned_records_misses_none() {
    let broker = broker(1);
    let topology = topology(|builder| {
        let stream = builder.stream(&text("l"));
        let window = JoinWindow::within(ms(0)).grace(ms(0));
        stream
            .clone()
            .join("j", stream.repartition(), window, |_, _| 1)
            .to(&numbers("out"));
    });
    send_backlog(&broker, "l", |_| "k".into());
    assert_eq!(run(&topology, &broker).late, 0);
    assert_eq!(broker.messages("out").len(), 400);
}

#[test]
fn two_joins_that_feed_each_other_do_not_wait_for_ever() {
    let broker = broker(2);
    let topology = topology(|builder| {
        let window = JoinWindow::within(ms(5)).grace(ms(0));
        for (own, other) in [("l", "r"), ("r", "l")] {
            let other = builder.stream(&text(other)).repartition();
            builder
                .stream(&text(own))
                .join(own, other, window, |a, b| a.clone() + b)
                .to(&text("out"));
        }
    });
    send(&broker, "l", "k", "l", 1);
    send(&broker, "r", "k", "r", 1);
    run(&topology, &broker);
    assert_eq!(sorted(broker.values("out")), ["lr", "rl"]);
}

#[test]
fn a_record_dated_far_ahead_does_not_wait_for_a_busy_upstream() {
    let broker = broker(1);
    let topology = topology(|builder| {
        let counts = builder.stream(&text("r")).repartition().count("n");
        builder
            .stream(&text("l"))
            .join_table(&counts, |_, &count| count)
            .to(&numbers("out"));
    });
    let mut instance = topology.instance(&broker).unwrap();
    send(&broker, "l", "k", "", 1_000_000);
    for time in 0..10 {
        send(&broker, "r", "k", "", time);
        instance.step(Duration::ZERO).unwrap();
    }
    assert_eq!(broker.messages("out").len(), 1);
}

#[test]
fn event_time_can_come_from_the_value() {
    let broker = broker(3);
    let topology = topology(|builder| {
        let stream = builder.stream_with_time(&numbers("l"), |&time| time as i64);
        let windows = Windows::tumbling(ms(10)).grace(ms(0));
        let sums = stream
            .key_by(|_| ())
            .window(windows)
            .reduce("sums", |a, b| a + b);
        sums.final_results()
            .map_key(|one| one.window.start.to_string())
            .to(&numbers("out"));
    });
    for time in 0..=30 {
        send(&broker, "l", &time.to_string(), &time.to_string(), 777);
    }
    run(&topology, &broker);
    assert_eq!(lines(&broker, "out"), ["0=45@9", "10=145@19", "20=245@29"]);
}
