//! Adding jobs to a queue, and waiting for room in it.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use super::config::PushOptions;
use super::envelope;
use super::handle::{Link, Queue};
use crate::codec::failure;
use crate::env::sync;
use crate::error::{Error, Result};
use crate::format::Sequence;
use crate::format::record::Fields;
use crate::model::{RecordId, limits};
use crate::storage::{Batch, Caller, Receipt, Then, Topic};

const PLAIN: &PushOptions = &PushOptions {
    key: None,
    priority: 0,
    delay: Duration::ZERO,
};

impl<T> Queue<T> {
    /// Adds a job, and returns once it is durable. Waits while the queue is at its
    /// [capacity](super::QueueConfig::capacity).
    ///
    /// # Errors
    ///
    /// After [`OutcomeUnknown`](Error::OutcomeUnknown) the job may be there. After any other it is
    /// not: [`Codec`](Error::Codec), [`TooLarge`](Error::TooLarge),
    /// [`StorageFull`](Error::StorageFull), [`UnknownQueue`](Error::UnknownQueue), or
    /// [`InvalidState`](Error::InvalidState) for a [group](super::QueueConfig::group).
    pub fn push(&self, job: &T) -> Result<RecordId> {
        self.push_with(job, PLAIN)
    }

    /// Adds a job that is not ready until `delay` has passed.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_after(&self, job: &T, delay: Duration) -> Result<RecordId> {
        self.push_with(job, &PushOptions::new().delay(delay))
    }

    /// Adds a job with a key, a priority or a delay. Its id's partition is its priority.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_with(&self, job: &T, options: &PushOptions) -> Result<RecordId> {
        let mut batch = self.batch_of([(job, options)])?;
        self.link
            .store
            .wait(self.link.accept_when_room(&mut batch)?)?;
        Ok(batch.first_id())
    }

    /// Adds all of the jobs or none, with one sync. The ids are in the order of the jobs.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push). More jobs than the capacity are [`TooLarge`](Error::TooLarge).
    pub fn push_batch(
        &self,
        jobs: impl IntoIterator<Item = impl Borrow<T>>,
    ) -> Result<Vec<RecordId>> {
        self.push_batch_with(jobs.into_iter().map(|job| (job, PLAIN)))
    }

    /// A [`push_batch`](Self::push_batch) in which each job has its own options.
    ///
    /// # Errors
    ///
    /// As for [`push_batch`](Self::push_batch).
    pub fn push_batch_with(
        &self,
        jobs: impl IntoIterator<Item = (impl Borrow<T>, impl Borrow<PushOptions>)>,
    ) -> Result<Vec<RecordId>> {
        let mut batch = self.batch_of(jobs)?;
        self.link
            .store
            .wait(self.link.accept_when_room(&mut batch)?)?;
        Ok(batch.ids().collect())
    }

    /// Starts a [`push`](Self::push). Waits only while the buffer of unwritten records is full.
    ///
    /// # Errors
    ///
    /// Also [`Full`](Error::Full) at the queue's capacity: await [`room`](Self::room), then try
    /// again.
    pub fn push_async(&self, job: &T) -> Result<Receipt<RecordId>> {
        self.push_with_async(job, PLAIN)
    }

    /// Starts a [`push_with`](Self::push_with).
    ///
    /// # Errors
    ///
    /// As for [`push_async`](Self::push_async).
    pub fn push_with_async(&self, job: &T, options: &PushOptions) -> Result<Receipt<RecordId>> {
        let mut batch = self.batch_of([(job, options)])?;
        let sequence = self.link.accept_now(&mut batch)?;
        self.link.store.receipt(sequence, batch.first_id())
    }

    /// Starts a [`push_batch`](Self::push_batch).
    ///
    /// # Errors
    ///
    /// As for [`push_async`](Self::push_async).
    pub fn push_batch_async(
        &self,
        jobs: impl IntoIterator<Item = impl Borrow<T>>,
    ) -> Result<Receipt<Vec<RecordId>>> {
        let mut batch = self.batch_of(jobs.into_iter().map(|job| (job, PLAIN)))?;
        let sequence = self.link.accept_now(&mut batch)?;
        self.link.store.receipt(sequence, batch.ids().collect())
    }

    /// A [`push_with_async`](Self::push_with_async) that never waits, for tasks that must not block.
    ///
    /// # Errors
    ///
    /// Also [`Full`](Error::Full) while the buffer of unwritten records is.
    pub fn try_push(&self, job: &T, options: &PushOptions) -> Result<Receipt<RecordId>> {
        let (link, mut batch) = (&self.link, self.batch_of([(job, options)])?);
        let sequence = link.within_capacity(Caller::Task, 1, 0, || {
            link.store.try_accept(&mut batch, Then::CarryOn)
        })?;
        link.store
            .receipt(sequence.ok_or_else(|| link.full())?, batch.first_id())
    }

    /// Completes once a push that was [`Full`](Error::Full) is worth repeating. Cancel-safe.
    ///
    /// # Errors
    ///
    /// [`Closed`](Error::Closed) or [`UnknownQueue`](Error::UnknownQueue).
    pub async fn room(&self) -> Result<()> {
        self.link.room_for(1, Caller::Task).await?;
        self.link.room_in_buffer().await
    }

    fn batch_of(
        &self,
        jobs: impl IntoIterator<Item = (impl Borrow<T>, impl Borrow<PushOptions>)>,
    ) -> Result<Batch> {
        let mut batch = self.link.store.batch();
        self.add_to(&mut batch, jobs)?;
        Ok(batch)
    }

    /// Encodes jobs into a batch. After an error, the job that caused it is not in there.
    pub(super) fn add_to(
        &self,
        batch: &mut Batch,
        jobs: impl IntoIterator<Item = (impl Borrow<T>, impl Borrow<PushOptions>)>,
    ) -> Result<()> {
        let shared = &self.link.shared;
        let (mut topic, mut value) = (self.link.own_topic()?, Vec::with_capacity(256));
        let mut has_delay = false;
        for (job, options) in jobs {
            let PushOptions {
                key,
                priority,
                delay,
            } = options.borrow();
            value.clear();
            (self.codec.write(job.borrow(), &mut value))
                .map_err(|source| failure(format!("a job for {}", shared.parts), source))?;
            let headers = (!delay.is_zero()).then(|| envelope::delay(shared.clock.after(*delay)));
            let fields = Fields {
                key: key.as_deref(),
                value: Some(&value),
                headers: headers.as_deref().unwrap_or_default(),
            };
            let (size, limit) = (fields.size() as u64, limits::RECORD_BYTES);
            if size > limit {
                return Err(Error::TooLarge { size, limit });
            }
            if headers.is_some() && !std::mem::replace(&mut has_delay, true) {
                shared.note_delay(batch)?;
            }
            if topic.config.partitions <= u32::from(*priority) {
                shared
                    .engine
                    .widen_topic(topic.id(), u32::from(*priority) + 1)?;
                topic = self.link.own_topic()?;
            }
            batch.push_fields(topic.partition((*priority).into())?, batch.now, fields)?;
        }
        Ok(())
    }
}

impl Link {
    fn own_topic(&self) -> Result<Arc<Topic>> {
        let parts = &self.shared.parts;
        if parts.group.is_some() {
            let reason =
                format!("{parts} only works through its topic; send to that with a producer");
            return Err(Error::InvalidState { reason });
        }
        parts.topic(&self.store)
    }

    fn accept_now(&self, batch: &mut Batch) -> Result<Sequence> {
        let jobs = batch.ids().len() as u64;
        let accepted = self.within_capacity(Caller::Thread, jobs, 0, || {
            self.store.accept(batch, Then::CarryOn)
        })?;
        accepted.ok_or_else(|| self.full())
    }

    fn accept_when_room(&self, batch: &mut Batch) -> Result<Sequence> {
        let jobs = batch.ids().len() as u64;
        loop {
            if let Some(sequence) = self.within_capacity(Caller::Thread, jobs, 0, || {
                self.store.accept(batch, Then::Wait)
            })? {
                return Ok(sequence);
            }
            sync::block_on(self.room_for(jobs, Caller::Thread), Duration::MAX).transpose()?;
        }
    }

    /// Runs `accept` only if the queue has room for `added` jobs once `finished` ones are gone.
    #[inline]
    pub(super) fn within_capacity(
        &self,
        caller: Caller,
        added: u64,
        finished: u64,
        accept: impl FnOnce() -> Result<Sequence>,
    ) -> Result<Option<Sequence>> {
        let _intake = self.config.capacity.map(|_| self.shared.intake.lock());
        self.has_room(added.saturating_sub(finished), caller)?
            .then(accept)
            .transpose()
    }

    fn has_room(&self, jobs: u64, caller: Caller) -> Result<bool> {
        match self.config.capacity.filter(|_| jobs > 0) {
            None => Ok(true),
            Some(limit) if jobs > limit => Err(Error::TooLarge { size: jobs, limit }),
            Some(limit) => self.shared.with_board(|board| {
                match (
                    self.shared.catch_up(board, caller),
                    board.load() <= limit - jobs,
                ) {
                    (Some(full @ Error::Full { .. }), false) => Err(full),
                    (_, has_room) => Ok(has_room),
                }
            }),
        }
    }

    async fn room_for(&self, jobs: u64, caller: Caller) -> Result<()> {
        loop {
            let listener = self.shared.signals.room.listen();
            match self.has_room(jobs, caller) {
                Ok(false) => {}
                Err(Error::Full { .. }) => {
                    self.room_in_buffer().await?;
                    continue;
                }
                outcome => return outcome.map(drop),
            }
            self.store.check_writable()?;
            listener.await;
        }
    }

    pub(super) async fn room_in_buffer(&self) -> Result<()> {
        self.store.room(&self.store.batch()).await
    }

    pub(super) fn full(&self) -> Error {
        let (queue, capacity) = (&self.shared.parts, self.config.capacity.unwrap_or_default());
        let what = format!("{queue}, with its capacity of {capacity} jobs,");
        Error::Full { what }
    }
}
