//! Members on real threads that join, leave, stall and panic at random while records arrive.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use logweir::assignor::RangeAssignor;
use logweir::{Config, Durability, Error};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

const PARTITIONS: u32 = 6;
const RECORDS_EACH: u64 = 400;
const PATIENCE: Duration = Duration::from_millis(30);

/// What the members did, as seen from outside the broker.
#[derive(Default)]
struct History {
    /// By partition: the member whose listener was last given it and has not given it up.
    owners: BTreeMap<u32, u64>,
    /// Members whose partitions went to another before they had given them up.
    robbed: Vec<u64>,
    /// Members that panicked, or were told that they had lost their partitions.
    failed: Vec<u64>,
    /// By partition: the offsets of the batches whose commit succeeded, in the order of committing.
    committed: BTreeMap<u32, Vec<u64>>,
    delivered: u64,
}

type Shared = Arc<Mutex<History>>;

struct Witness(u64, Shared);

impl RebalanceListener for Witness {
    fn on_revoked(
        &mut self,
        _: &mut Rebalance<'_>,
        partitions: &[TopicPartition],
    ) -> Result<(), BoxError> {
        let owners = &mut self.1.lock().unwrap().owners;
        owners.retain(|&number, owner| *owner != self.0 || !partitions.contains(&t(number)));
        Ok(())
    }

    fn on_assigned(
        &mut self,
        _: &mut Rebalance<'_>,
        partitions: &[TopicPartition],
    ) -> Result<(), BoxError> {
        let mut history = self.1.lock().unwrap();
        for partition in partitions {
            let former = history.owners.insert(partition.partition(), self.0);
            history.robbed.extend(former);
        }
        Ok(())
    }

    fn on_lost(&mut self, _: &[TopicPartition]) {
        self.1.lock().unwrap().failed.push(self.0);
    }
}

struct Run {
    broker: Broker,
    config: ConsumerConfig,
    faults: bool,
    history: Shared,
    members: AtomicU64,
    done: AtomicBool,
}

impl Run {
    /// One member's life: poll, process and commit a few times, then leave or die.
    fn live(&self, random: &mut TestRng) {
        let name = self.members.fetch_add(1, Ordering::Relaxed);
        let mut consumer = join(&self.broker, self.config.clone());
        consumer.set_rebalance_listener(Witness(name, Arc::clone(&self.history)));
        for _ in 0..random.next_u32() % 20 {
            let batch = consumer.poll(SECOND / 500).unwrap();
            self.history.lock().unwrap().delivered += batch.len() as u64;
            match random.next_u32() % 40 {
                0 if self.faults => thread::sleep(2 * PATIENCE),
                1 if self.faults => {
                    self.history.lock().unwrap().failed.push(name);
                    std::panic::resume_unwind(Box::new("a member died"));
                }
                _ => {}
            }
            let mut history = self.history.lock().unwrap();
            match consumer.commit() {
                Ok(()) => batch.iter().for_each(|message| {
                    history
                        .committed
                        .entry(message.partition())
                        .or_default()
                        .push(message.offset());
                }),
                Err(Error::Fenced { .. }) => history.failed.push(name),
                Err(error) => panic!("{error}"),
            }
        }
        consumer.close().unwrap();
    }

    fn keep_a_member_running(&self, seed: u8) {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        while !self.done.load(Ordering::Relaxed) {
            let life = thread::scope(|scope| scope.spawn(|| self.live(&mut random)).join());
            assert!(
                life.err()
                    .is_none_or(|cause| cause.downcast_ref() == Some(&"a member died"))
            );
        }
    }

    fn produce_and_wait(&self) {
        for _ in 0..RECORDS_EACH / 4 {
            (0..PARTITIONS).for_each(|number| send(&self.broker, &t(number), 4));
            thread::sleep(SECOND / 500);
        }
        let deadline = Instant::now() + LONG;
        let lag = || self.broker.describe_group("g").map(|group| group.lag());
        while lag().ok() != Some(0) && Instant::now() < deadline {
            thread::sleep(SECOND / 200);
        }
        self.done.store(true, Ordering::Relaxed);
    }
}

fn churn(config: ConsumerConfig, faults: bool) -> History {
    let dir = tempfile::tempdir().unwrap();
    let buffered = Config::default().durability(Durability::Buffered);
    let run = Run {
        broker: Broker::open_with(dir.path(), buffered).unwrap(),
        config: config.max_poll_records(5),
        faults,
        history: Shared::default(),
        members: AtomicU64::new(0),
        done: AtomicBool::new(false),
    };
    create(&run.broker, "t", PARTITIONS);
    thread::scope(|scope| {
        for seed in 0..5 {
            let run = &run;
            scope.spawn(move || run.keep_a_member_running(seed));
        }
        run.produce_and_wait();
    });
    let history = std::mem::take(&mut *run.history.lock().unwrap());
    for number in 0..PARTITIONS {
        assert_eq!(history.committed[&number], Vec::from_iter(0..RECORDS_EACH));
    }
    history
}

#[test]
fn members_that_come_and_go_get_each_record_once_and_never_share_a_partition() {
    for config in [grouped(), grouped().assignor(RangeAssignor)] {
        let history = churn(config, false);
        assert_eq!(history.delivered, u64::from(PARTITIONS) * RECORDS_EACH);
        assert_eq!((history.robbed, history.failed), (vec![], vec![]));
    }
}

#[test]
fn with_stalls_and_panics_each_record_is_still_committed_once_and_in_order() {
    for config in [grouped(), grouped().assignor(RangeAssignor)] {
        let history = churn(config.max_poll_interval(PATIENCE), true);
        assert!(!history.failed.is_empty());
        let repeats = history.delivered - u64::from(PARTITIONS) * RECORDS_EACH;
        assert!(
            repeats <= 5 * history.failed.len() as u64,
            "only a failed batch comes again"
        );
    }
}
