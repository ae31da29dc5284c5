//! Feeds a topology while its instances come, go and stall, and its broker crashes.

use fastrand::Rng;
use logweir::streams::Instance;

use super::*;

#[derive(Clone, Debug)]
pub struct Event {
    pub topic: &'static str,
    pub key: String,
    pub value: String,
    pub time: i64,
}

pub const PARTITIONS: u32 = 3;

/// Sends the events in order, and returns once all are processed.
pub fn run_with_chaos(topology: &Topology, events: &[Event], random: &mut Rng) -> TestBroker {
    let mut broker = with_topics(TestBroker::with_seed(random.u64(..)), PARTITIONS);
    let mut instances: Vec<Instance> = Vec::new();
    let mut unsent = events;
    while !unsent.is_empty() || random.u8(..8) > 0 {
        if instances.is_empty() {
            instances.push(topology.instance(&broker).unwrap());
        }
        let chosen = random.usize(..instances.len());
        match random.u8(..24) {
            0..6 => {
                let batch = unsent.split_off(..random.usize(1..20).min(unsent.len()));
                let records = batch.unwrap().iter().map(|one| {
                    Record::new(one.topic, &one.value)
                        .key(&one.key)
                        .timestamp(one.time)
                });
                broker.producer().send_batch(records).unwrap();
            }
            6 | 7 if instances.len() < 3 => instances.push(topology.instance(&broker).unwrap()),
            8 => drop(instances.remove(chosen)),
            9 => {
                let members = broker.describe_group("app").unwrap().members;
                if let Some(member) = random.choice(members) {
                    broker.expire_member("app", &member.id);
                }
            }
            10 => broker.clean().unwrap(),
            11 => {
                broker.crash_after(random.u64(..6));
                // It fails, unless it runs out of work before the crash.
                drop(Instance::run_all_until_idle(&mut instances));
                broker.crash_and_restart();
                instances.clear();
            }
            _ => drop(instances[chosen].step(Duration::ZERO).unwrap()),
        }
    }
    instances.push(topology.instance(&broker).unwrap());
    Instance::run_all_until_idle(&mut instances).unwrap();
    broker
}
