//! Tells retention what every group has consumed.
//!
//! A group that reads a topic but has no commit in a partition has consumed nothing of it.

use super::registry::{GroupKey, Registry};
use crate::error::{Error, Result};
use crate::storage::{Finished, Partition, Usage};

impl Usage for Registry {
    fn finished(&self, partition: &Partition) -> Result<Option<Finished>> {
        let engine = self.engine.upgrade().ok_or(Error::Closed)?;
        let (id, topic) = (partition.id(), partition.name().topic());
        // A pattern may match the name of a queue's dead letters, but never brings its group there.
        if (engine.topic_by_id(id.topic)).is_some_and(|topic| topic.is_internal()) {
            return Ok(None);
        }
        let state = &mut *self.state.lock();
        let rows = state.offsets.rows(&engine, self.topic_changes())?;
        let stored = rows
            .groups()
            .filter(|group| rows.reads(group, id.topic, topic));
        // A member has yet to enrol for a topic that was made anew since its last poll.
        let live = state.groups.iter().filter(|(_, group)| {
            let mut members = group.coordinator.members();
            members.any(|(_, member)| member.terms.subscription.covers(topic))
        });
        let readers = stored.chain(live.map(|(key, _)| key).filter_map(GroupKey::name));
        let commits = readers.map(|group| rows.commit(group, id).map_or(0, |row| row.value.offset));
        let except = Vec::new();
        Ok(commits.min().map(|below| Finished { below, except }))
    }

    fn furthest(&self, partition: &Partition) -> Result<u64> {
        let engine = self.engine.upgrade().ok_or(Error::Closed)?;
        let state = &mut *self.state.lock();
        let rows = state.offsets.rows(&engine, self.topic_changes())?;
        let commits = (rows.groups()).filter_map(|group| rows.commit(group, partition.id()));
        Ok(commits.map(|row| row.value.offset).max().unwrap_or(0))
    }
}
