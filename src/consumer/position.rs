//! Where a consumer is in its partitions, and moving it.

use super::feed::Feed;
use super::{Consumer, Source};
use crate::error::Result;
use crate::model::{SeekTo, TopicPartition};

impl Consumer {
    /// The next offset that a poll will read.
    ///
    /// # Errors
    ///
    /// [`NotAssigned`](crate::Error::NotAssigned) or [`NoOffset`](crate::Error::NoOffset).
    pub fn position(&self, partition: &TopicPartition) -> Result<u64> {
        self.feed(partition)?.position()
    }

    /// The offsets between here and the end, over all of its partitions; `None` until this
    /// member's assignment has settled.
    ///
    /// # Errors
    ///
    /// [`NoOffset`](crate::Error::NoOffset).
    pub fn lag(&self) -> Result<Option<u64>> {
        self.store().check_open()?;
        let is_settled = match self.source {
            Source::Nothing => false,
            Source::Assigned => true,
            Source::Subscribed(_) => self.unannounced.is_none() && self.membership.is_settled(),
        };
        let add = |sum: u64, feed: &Feed| Ok(sum.saturating_add(feed.lag()?));
        is_settled
            .then(|| self.holdings.iter().try_fold(0, add))
            .transpose()
    }

    /// Moves the position, at once.
    ///
    /// # Errors
    ///
    /// [`NotAssigned`](crate::Error::NotAssigned), or
    /// [`OffsetOutOfRange`](crate::Error::OffsetOutOfRange) for an offset outside the partition.
    pub fn seek(&mut self, partition: &TopicPartition, to: SeekTo) -> Result<()> {
        let offset = self.feed(partition)?.partition().resolve(to)?;
        self.move_to(partition, offset)
    }

    /// Goes back to the last commit in each partition or, with none, to where it started. Batches
    /// that were polled before can no longer be committed.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::Error::Closed).
    pub fn rewind(&mut self) -> Result<()> {
        for partition in self.assignment() {
            let feed = self.feed(&partition)?;
            let committed = match &feed.stretch {
                Some(stretch) => self.membership.abandon(stretch)?,
                None => None,
            };
            if let Some(offset) = committed.map(|(offset, _)| offset).or(feed.origin().ok()) {
                self.move_to(&partition, offset)?;
            }
            self.awaited = self.awaited.max(committed.map(|(_, written)| written));
        }
        Ok(())
    }

    /// Stops reading a partition without giving it up. The pause ends if it is revoked.
    ///
    /// # Errors
    ///
    /// [`NotAssigned`](crate::Error::NotAssigned).
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.change_feed(partition, |feed| feed.is_paused = true)
    }

    /// Ends a [`pause`](Self::pause).
    ///
    /// # Errors
    ///
    /// [`NotAssigned`](crate::Error::NotAssigned).
    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.change_feed(partition, |feed| feed.is_paused = false)
    }

    /// The partitions that are paused, sorted.
    pub fn paused(&self) -> Vec<TopicPartition> {
        let paused = self.holdings.iter().filter(|feed| feed.is_paused);
        paused.map(|feed| feed.name().clone()).collect()
    }

    fn feed(&self, partition: &TopicPartition) -> Result<&Feed> {
        self.store().check_open()?;
        self.holdings.get(partition)
    }

    fn move_to(&mut self, partition: &TopicPartition, offset: u64) -> Result<()> {
        self.holdings.mark_uncommitted(partition);
        self.change_feed(partition, |feed| feed.seek(offset))
    }

    fn change_feed(
        &mut self,
        partition: &TopicPartition,
        change: impl FnOnce(&mut Feed),
    ) -> Result<()> {
        self.store().check_open()?;
        self.holdings.change(partition, change)?;
        self.membership.mailbox.ring();
        Ok(())
    }
}
