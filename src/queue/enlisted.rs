//! The queues' part of a transaction: pushes and acks that take effect with its frame, or not at all.

use std::ops::Deref;
use std::sync::Arc;

use super::config::PushOptions;
use super::handle::{Link, Queue};
use super::job::{Claim, Job};
use crate::error::{Error, Result};
use crate::format::Sequence;
use crate::storage::{Batch, Caller, Store};

/// Stores a batch, or fails having stored nothing.
type Accept<'a> = &'a mut dyn FnMut(&mut Batch) -> Result<Sequence>;

/// Dropping it fails the attempts of the jobs that it has not acked.
#[derive(Default)]
pub(crate) struct Enlisted {
    /// For each queue that has a capacity: the handle with the smallest, and how many jobs it gains.
    bounded: Vec<(Arc<Link>, u64)>,
    acks: Vec<Claim>,
}

impl Enlisted {
    pub(crate) fn push<T>(
        &mut self,
        store: &Store,
        batch: &mut Batch,
        queue: &Queue<T>,
        job: &T,
        options: &PushOptions,
    ) -> Result<()> {
        let link = &queue.link;
        check_same_broker(store, link)?;
        queue.add_to(batch, [(job, options)])?;
        if link.config.capacity.is_some() {
            match (self.bounded)
                .binary_search_by_key(&link.shared.id(), |(other, _)| other.shared.id())
            {
                Err(index) => self.bounded.insert(index, (Arc::clone(link), 1)),
                Ok(index) => {
                    let (strictest, added) = &mut self.bounded[index];
                    *added += 1;
                    if link.config.capacity < strictest.config.capacity {
                        *strictest = Arc::clone(link);
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn ack<T>(&mut self, store: &Store, job: Job<T>) -> Result<()> {
        check_same_broker(store, &job.claim.link)?;
        self.acks.push(job.claim);
        Ok(())
    }

    /// Calls `accept` under the queues' locks, with the acks added to the batch, unless a queue is
    /// full or a job is fenced.
    pub(crate) fn commit(&mut self, batch: &mut Batch, accept: Accept<'_>) -> Result<Sequence> {
        self.acks.sort_by_key(|claim| claim.link.shared.id());
        let sequence = admit(&self.bounded, &self.acks, batch, accept)?;
        self.acks.iter_mut().for_each(|claim| claim.is_used = true);
        Ok(sequence)
    }
}

/// Holds each bounded queue's intake, in order, and goes on to the acks.
fn admit(
    bounded: &[(Arc<Link>, u64)],
    acks: &[Claim],
    batch: &mut Batch,
    accept: Accept<'_>,
) -> Result<Sequence> {
    let Some(((link, added), rest)) = bounded.split_first() else {
        return finish(acks, batch, accept);
    };
    let finished = acks
        .iter()
        .filter(|claim| claim.link.shared.id() == link.shared.id());
    let accepted = link.within_capacity(Caller::Thread, *added, finished.count() as u64, || {
        admit(rest, acks, batch, accept)
    })?;
    accepted.ok_or_else(|| link.full())
}

/// Locks each queue that has acks, in order, and goes on to `accept`.
fn finish(acks: &[Claim], batch: &mut Batch, accept: Accept<'_>) -> Result<Sequence> {
    let Some(shared) = acks.first().map(|claim| &claim.link.shared) else {
        return accept(batch);
    };
    let (own, rest) =
        acks.split_at(acks.partition_point(|claim| claim.link.shared.id() == shared.id()));
    let tokens = own.iter().map(|claim| claim.token);
    shared.finish(tokens, batch, |batch| finish(rest, batch, accept))
}

fn check_same_broker(store: &Store, link: &Link) -> Result<()> {
    if Arc::ptr_eq(store.deref(), &link.store) {
        return Ok(());
    }
    let reason = format!("{} belongs to another broker", link.shared.parts);
    Err(Error::InvalidState { reason })
}
