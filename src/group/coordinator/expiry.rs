//! Putting out members that have stalled or stayed away.
//!
//! A stalled member is put out only if another can take its place: a lone slow consumer would gain
//! nothing from losing its partitions but to read them again.

use std::time::Duration;

use super::{Coordinator, Member, Seat};

impl Coordinator {
    /// Applies the timeouts, and returns when to do so again. `busy_since` says when a member last
    /// polled, or `None` while it is waiting in a poll.
    pub(crate) fn expire(
        &mut self,
        now: Duration,
        busy_since: impl Fn(Seat) -> Option<Duration>,
    ) -> Option<Duration> {
        let alone = self.members.len() == 1;
        let mut next = None;
        let mut overdue = Vec::new();
        for (&seat, member) in &mut self.members {
            let poll_due = || {
                let since = if alone { None } else { busy_since(seat) };
                since?.checked_add(member.terms.max_poll_interval)
            };
            let deadline = member.away_until.or_else(poll_due);
            member.late = deadline.is_some_and(|deadline| deadline <= now);
            if member.late {
                overdue.push(seat);
            } else {
                next = next.into_iter().chain(deadline).min();
            }
        }
        for seat in overdue {
            match self.members.get(&seat) {
                // Its next poll must come here: it may then be the one to take another's place.
                Some(late) if late.is_present() && !self.has_stand_in(late) => {
                    self.nudged.push(seat);
                }
                Some(late) => {
                    tracing::warn!(member = late.id, "a member timed out of its group");
                    self.remove(seat);
                }
                None => {}
            }
        }
        next
    }

    /// Whether [`expire`](Self::expire) found a member overdue, and left it in.
    pub(crate) fn has_late_member(&self) -> bool {
        self.members.values().any(|member| member.late)
    }

    fn has_stand_in(&self, late: &Member) -> bool {
        let mut topics = self.topics.keys().filter(|topic| late.uses(topic));
        topics.any(|topic| {
            let mut able = self.members.values().filter(|m| m.is_present() && !m.late);
            able.any(|member| member.terms.subscription.covers(topic))
        })
    }
}
