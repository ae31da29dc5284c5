//! Records per second through stream topologies: exactly once, `Synced`, on real files.
//!
//! `cargo bench --features streams --bench streams [CASE [RECORDS]]`
//!
//! The input is a backlog in 4 partitions: 100,000 string keys in random order, 100-byte values, and
//! 100 records to a millisecond of event time, so a 10-second window holds 10 records of each key.

use std::env;
use std::time::{Duration, Instant};

use logweir::codec::{BigEndian, Json, Raw, Utf8};
use logweir::streams::{Builder, JoinWindow, Stream, WindowedTable, Windows};
use logweir::{BoxError, Broker, Record, Topic, TopicConfig};

const KEYS: u32 = 100_000;
const SECOND: Duration = Duration::from_secs(1);

type Input<'b> = Stream<'b, String, Vec<u8>>;
type Case = (&'static str, fn(Input<'_>));

const CASES: [Case; 7] = [
    ("stateless", |input| {
        let flip = |mut value: Vec<u8>| {
            value[0] ^= 1;
            value
        };
        let output = Topic::new("out", Utf8, Raw);
        input
            .filter(|value| !value.is_empty())
            .map(flip)
            .to(&output);
    }),
    ("windowed-count-final", |input| {
        let output = Topic::new("out", Json, BigEndian);
        windowed_count(input).final_results().to(&output);
    }),
    ("windowed-count-updates", |input| {
        windowed_count(input).to(&Topic::new("out", Json, BigEndian));
    }),
    ("count", |input| {
        input
            .count("counts")
            .to(&Topic::new("out", Utf8, BigEndian));
    }),
    ("repartitioned-count", |input| {
        let counts = input.map(|value| value.len()).repartition().count("counts");
        counts.to(&Topic::new("out", Utf8, BigEndian));
    }),
    ("sessions", |input| {
        let sessions = input.window(Windows::session(SECOND).grace(SECOND));
        let output = Topic::new("out", Json, BigEndian);
        sessions.count("counts").final_results().to(&output);
    }),
    ("join", |input| {
        let (even, odd) = input.map(|value| value[0]).branch(|byte| byte % 2 == 0);
        let window = JoinWindow::within(SECOND).grace(SECOND);
        let pairs = even.join("pairs", odd, window, |&a, &b| u64::from(a ^ b));
        pairs.to(&Topic::new("out", Utf8, BigEndian));
    }),
];

fn windowed_count(input: Input<'_>) -> WindowedTable<'_, String, u64> {
    let windows = Windows::tumbling(10 * SECOND).grace(SECOND);
    input.window(windows).count("counts")
}

fn main() -> Result<(), BoxError> {
    let mut arguments = env::args().skip(1).filter(|one| !one.starts_with('-'));
    let only = arguments.next().filter(|name| name != "all");
    let records = arguments
        .next()
        .map_or(Ok(3_000_000), |text| text.parse())?;
    let broker = Broker::temporary()?;
    fill(&broker, records)?;

    for (name, describe) in CASES {
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        broker.create_topic("out", TopicConfig::new(4))?;
        let builder = Builder::new(name);
        describe(builder.stream(&Topic::new("in", Utf8, Raw)));
        let topology = builder.build()?;

        let start = Instant::now();
        topology.instance(&broker)?.run_until_idle()?;
        let rate = records as f64 / start.elapsed().as_secs_f64() / 1e6;
        let start = Instant::now();
        topology.instance(&broker)?.run_until_idle()?;
        let restart = start.elapsed();

        let output = broker.describe_topic("out")?.partitions;
        let written: u64 = output.iter().map(|partition| partition.offsets.end).sum();
        println!("{name:<24}{rate:>6.2} M records/s{written:>10} written   restart {restart:.0?}");
        topology.reset(&broker)?;
        broker.delete_topic("out")?;
    }
    Ok(())
}

fn fill(broker: &Broker, records: usize) -> Result<(), BoxError> {
    broker.create_topic("in", TopicConfig::new(4))?;
    let mut random = fastrand::Rng::with_seed(1);
    for first in (0..records).step_by(10_000) {
        let batch = (first..records.min(first + 10_000)).map(|number| {
            let mut value = [0; 100];
            random.fill(&mut value);
            let key = format!("user-{}", random.u32(..KEYS));
            Record::new("in", value)
                .key(key)
                .timestamp(number as i64 / 100)
        });
        broker.producer().send_batch(batch)?;
    }
    Ok(())
}
