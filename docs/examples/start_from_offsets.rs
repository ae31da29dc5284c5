//! Starts some partitions at given offsets, and the others where the group left off.
//!
//! `cargo run --example start_from_offsets -- 0=7 2=1` starts partition 0 at offset 7 and
//! partition 2 at offset 1.

use std::collections::HashMap;
use std::time::Duration;

use logweir::{
    BoxError, Broker, Rebalance, RebalanceListener, Record, SeekTo, TopicConfig, TopicPartition,
};

/// Each offset is used once: after a later rebalance, the group's commit is the better place.
struct StartAt(HashMap<u32, u64>);

impl RebalanceListener for StartAt {
    fn on_assigned(
        &mut self,
        consumer: &mut Rebalance<'_>,
        partitions: &[TopicPartition],
    ) -> Result<(), BoxError> {
        for partition in partitions {
            if let Some(&offset) = self.0.get(&partition.partition()) {
                consumer.seek(partition, SeekTo::Offset(offset))?;
                self.0.remove(&partition.partition());
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    let mut given = HashMap::new();
    for argument in std::env::args().skip(1) {
        let (partition, offset) = argument
            .split_once('=')
            .ok_or("expected PARTITION=OFFSET")?;
        given.insert(partition.parse()?, offset.parse()?);
    }

    // Three partitions of ten records, of which the group has read five each.
    let broker = Broker::temporary()?;
    broker.create_topic("events", TopicConfig::new(3))?;
    let events = (0..30).map(|n| Record::new("events", format!("event {n}")).partition(n % 3));
    broker.producer().send_batch(events)?;
    broker.reset_offsets("replay", "events", SeekTo::Offset(5))?;

    let mut consumer = broker.consumer("replay")?;
    consumer.set_rebalance_listener(StartAt(given));
    consumer.subscribe(["events"])?;
    while let Some(batch) = consumer.poll_until_caught_up(Duration::from_secs(1))? {
        for message in &batch {
            println!("{} offset {}", message.topic_partition(), message.offset());
        }
        consumer.commit()?;
    }
    Ok(consumer.close()?)
}
