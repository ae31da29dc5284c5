//! Hands out whole tasks: the partitions with one number, of topics that are joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::TopicPartition;
use crate::assignor::{Assignor, CooperativeStickyAssignor, Member};
use crate::streams::plan::Plan;

/// Spreads the leading topics evenly, moving the least, and lets the others follow.
pub(super) struct TaskAssignor(pub Arc<Plan>);

impl Assignor for TaskAssignor {
    fn name(&self) -> &str {
        "streams"
    }

    fn assign(
        &self,
        partition_counts: &BTreeMap<String, u32>,
        members: &[Member],
    ) -> BTreeMap<String, Vec<TopicPartition>> {
        let topic = |&source: &usize| self.0.sources[source].topic.as_str();
        let mut leaders = partition_counts.clone();
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for group in &self.0.groups {
            let leader = topic(&group.sources[0]);
            for follower in group.sources[1..].iter().map(topic) {
                // Otherwise they no longer fit, which each instance is about to report.
                if partition_counts.get(follower) == partition_counts.get(leader) {
                    leaders.remove(follower);
                    followers.entry(leader).or_default().push(follower);
                }
            }
        }
        let mut shares = CooperativeStickyAssignor.assign(&leaders, members);
        for share in shares.values_mut() {
            for leader in share.clone() {
                let topics = followers.get(leader.topic()).into_iter().flatten();
                share.extend(topics.map(|topic| TopicPartition::new(topic, leader.partition())));
            }
        }
        shares
    }
}
