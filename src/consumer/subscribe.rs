//! Choosing what to read, and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;

use super::{Consumer, OffsetReset, Source};
use crate::error::{Error, Result};
use crate::format::Sequence;
use crate::group::{Application, Pattern, Rival, Subscription};
use crate::model::TopicPartition;
use crate::storage::{Caller, Then, Topic};

impl Consumer {
    /// Joins the group, in place of any earlier list of topics; an empty list unsubscribes. It
    /// never waits for other members, so several may share one thread.
    ///
    /// # Errors
    ///
    /// [`UnknownTopic`](Error::UnknownTopic); [`InvalidState`](Error::InvalidState) after
    /// [`assign`](Self::assign) or [`subscribe_pattern`](Self::subscribe_pattern);
    /// [`InvalidConfig`](Error::InvalidConfig) if the group uses another assignor.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let topics = BTreeSet::from_iter(topics.into_iter().map(|name| name.as_ref().to_owned()));
        if topics.is_empty() {
            return self.unsubscribe();
        }
        for name in &topics {
            if self.store().topic(name)?.is_internal() {
                return Err(Error::UnknownTopic {
                    topic: name.clone(),
                });
            }
        }
        self.set_subscription(Subscription::Topics(Arc::new(topics)))
    }

    /// As [`subscribe`](Self::subscribe), for every topic whose whole name matches the regular
    /// expression. Topics that are created later join in.
    ///
    /// # Errors
    ///
    /// Also [`InvalidName`](Error::InvalidName) if it is not a regular expression.
    pub fn subscribe_pattern(&mut self, regex: &str) -> Result<()> {
        self.set_subscription(Subscription::Pattern(Pattern::new(regex)?))
    }

    /// Takes exactly these partitions, with no rebalancing; an empty list unsubscribes. Those that
    /// it had before keep their position and pause. It can commit for its group, except where a
    /// member owns the partition.
    ///
    /// # Errors
    ///
    /// [`UnknownTopic`](Error::UnknownTopic), [`UnknownPartition`](Error::UnknownPartition), or
    /// [`InvalidState`](Error::InvalidState) while it is subscribed.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        let find = |name| self.store().partition(&name).map(|found| (name, found));
        let mut wanted: BTreeMap<_, _> = partitions.into_iter().map(find).collect::<Result<_>>()?;
        if wanted.is_empty() {
            return self.unsubscribe();
        }
        if matches!(self.source, Source::Subscribed(_)) {
            return Err(already_reading());
        }
        let mut topics = Vec::from_iter(wanted.values().map(|partition| partition.id().topic));
        topics.dedup();
        self.store().wait(
            self.membership
                .enrol(&topics, None, Then::Wait, Caller::Thread)?,
        )?;

        let mut leaving = Vec::new();
        for feed in self.holdings.iter() {
            if wanted
                .get(feed.name())
                .is_some_and(|new| new.id() == feed.id())
            {
                wanted.remove(feed.name());
            } else {
                leaving.push(feed.name().clone());
            }
        }
        self.auto_commit(Caller::Thread)?;
        let grants = self.membership.borrow(wanted.into_values().collect())?;
        self.holdings.remove(&leaving);
        self.take(grants);
        (self.source, self.is_settled) = (Source::Assigned, true);
        self.membership.mailbox.ring();
        Ok(())
    }

    /// Gives up every partition and leaves the group, even as a static member. It first commits,
    /// if auto-commit is on, and runs the listener.
    ///
    /// # Errors
    ///
    /// Those of the commit and the listener. It has left all the same.
    pub fn unsubscribe(&mut self) -> Result<()> {
        let outcome = self.let_go();
        self.membership.leave();
        outcome
    }

    /// Commits if auto-commit is on, runs the listener, waits for commits under way, and leaves. A
    /// static member's partitions wait for it to return.
    ///
    /// # Errors
    ///
    /// Those of the commits and the listener. It has left all the same.
    pub fn close(mut self) -> Result<()> {
        self.let_go()
    }

    fn let_go(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        if matches!(self.source, Source::Subscribed(_)) {
            outcome = self.lose(&self.membership.not_owned(self.assignment()));
        }
        let held = self.assignment();
        outcome = outcome.and(match self.source {
            Source::Subscribed(_) if !held.is_empty() => self.revoke(&held, Caller::Thread),
            _ => self.auto_commit(Caller::Thread),
        });
        self.holdings = Default::default();
        (self.source, self.unannounced, self.is_settled) = (Source::Nothing, None, false);
        outcome.and(self.in_flight.finish_all())
    }

    fn set_subscription(&mut self, subscription: Subscription) -> Result<()> {
        let is_member = match &self.source {
            Source::Nothing => false,
            Source::Subscribed(old) if discriminant(old) == discriminant(&subscription) => true,
            _ => return Err(already_reading()),
        };
        self.store().check_open()?;
        self.store()
            .wait(self.enrol(&subscription, Then::Wait, Caller::Thread)?)?;
        if is_member {
            self.membership.resubscribe(subscription.clone());
        } else {
            self.join(&subscription, self.config.rival)?;
        }
        if self.config.offset_reset == OffsetReset::Latest {
            let topics = self.covered_topics(&subscription);
            for partition in topics.iter().flat_map(|topic| &topic.partitions) {
                let ends = &mut self.holdings.ends_at_subscribe;
                ends.entry(partition.id()).or_insert(partition.end());
            }
        }
        self.source = Source::Subscribed(subscription);
        // Joining ends any wait, so the group's news would reach no `ready` channel.
        self.signal_work();
        Ok(())
    }

    pub(super) fn join(&self, subscription: &Subscription, rival: Rival) -> Result<()> {
        let offered = self.config.assignors.iter();
        let application = Application {
            instance_id: self.config.instance_id.clone(),
            subscription: subscription.clone(),
            strategies: offered.map(|offered| offered.strategy.clone()).collect(),
            max_poll_interval: self.config.max_poll_interval,
            session_timeout: self.config.session_timeout,
        };
        self.membership.join(application, rival)
    }

    pub(super) fn enrol(
        &self,
        subscription: &Subscription,
        then: Then,
        caller: Caller,
    ) -> Result<Sequence> {
        if let Subscription::Pattern(pattern) = subscription {
            return self
                .membership
                .enrol(&[], Some(pattern.source()), then, caller);
        }
        let topics = self.covered_topics(subscription);
        let ids = Vec::from_iter(topics.iter().map(|topic| topic.id()));
        self.membership.enrol(&ids, None, then, caller)
    }

    fn covered_topics(&self, subscription: &Subscription) -> Vec<Arc<Topic>> {
        if let Subscription::Topics(names) = subscription {
            // One that has been deleted stays subscribed, in case it comes back.
            return names
                .iter()
                .filter_map(|name| self.store().topic(name).ok())
                .collect();
        }
        let mut topics = self.store().all_topics();
        topics.retain(|topic| subscription.covers(topic.name()));
        topics
    }
}

fn already_reading() -> Error {
    let reason =
        "`subscribe`, `subscribe_pattern` and `assign` exclude each other; unsubscribe first";
    Error::InvalidState {
        reason: reason.into(),
    }
}
