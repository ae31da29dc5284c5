//! What a workload asks of a peer. `name+word` is the same peer with one setting changed.

mod commitlog;
mod crossbeam;
mod fjall;
mod logweir;
mod mrecordlog;
mod okaywal;
mod raft_engine;
mod raw;
mod rusqlite;
mod walrus;
mod yaque;

use std::{ops::Range, path::Path};

use anyhow::{Context, Result, bail};

use crate::data::{Tally, Value};
use crate::workloads::Workload;

pub const FANOUT_PARTITIONS: usize = 64;
/// Records for each partition in one fan-out commit.
pub const FANOUT_RUN: usize = 4;

pub struct Peer {
    pub name: &'static str,
    workloads: &'static [Workload],
    pub open: fn(Setup) -> Result<Box<dyn Log>>,
}

impl Peer {
    pub fn all() -> impl Iterator<Item = &'static Peer> {
        let peers = [
            logweir::PEERS,
            raw::PEERS,
            crossbeam::PEERS,
            commitlog::PEERS,
            okaywal::PEERS,
            raft_engine::PEERS,
            mrecordlog::PEERS,
            walrus::PEERS,
            yaque::PEERS,
            fjall::PEERS,
            rusqlite::PEERS,
        ];
        peers.into_iter().flatten()
    }

    pub fn named(name: &str) -> Result<&'static Peer> {
        let found = Self::all().find(|peer| peer.name == name);
        found.with_context(|| format!("no peer named {name}"))
    }

    pub fn runs(&self, workload: Workload) -> bool {
        self.workloads.contains(&workload)
    }
}

/// What a peer may know beforehand, to choose its best settings.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub dir: &'a Path,
    /// Whether an append must be on the disk when it returns.
    pub durable: bool,
    /// Records for one partition in one append.
    pub batch: usize,
    /// The most records that will be written.
    pub records: u64,
    pub random_reads: bool,
}

pub trait Log: Sync {
    /// Appends `values`, the first of which gets `offset`, as one commit.
    fn append(&self, partition: usize, offset: u64, values: &[Value]) -> Result<()>;

    /// Appends `FANOUT_RUN` values to every partition, in one commit if possible.
    fn append_spread(&self, offset: u64, values: &[Value]) -> Result<()> {
        let mut runs = values.chunks(FANOUT_RUN).enumerate();
        runs.try_for_each(|(partition, run)| self.append(partition, offset, run))
    }

    /// Empties any user-space buffer.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Reads `offsets`. A peer that has only a cursor reads its next batch instead.
    fn read(&self, _partition: usize, _offsets: Range<u64>, _tally: &mut Tally) -> Result<()> {
        bail!("cannot read a range")
    }

    /// Reads every partition, given their lengths.
    fn scan(&self, lens: &[u64], tally: &mut Tally) -> Result<()> {
        let mut lens = lens.iter().enumerate();
        lens.try_for_each(|(partition, &len)| self.read(partition, 0..len, tally))
    }

    /// Reads one record of partition 0.
    fn get(&self, offset: u64, tally: &mut Tally) -> Result<()> {
        self.read(0, offset..offset + 1, tally)
    }

    /// Blocks for the next records; `None` if the peer has no blocking read.
    fn receive(&self, _tally: &mut Tally) -> Option<Result<()>> {
        None
    }

    fn queue(&self) -> Option<&dyn Queue> {
        None
    }
}

/// `enqueue` and `ack` are durable when they return; `take` need not be.
pub trait Queue: Sync {
    fn enqueue(&self, id: u64, value: &Value) -> Result<()>;
    /// Takes job `ready`, or any other waiting job, and returns its id.
    fn take(&self, ready: u64, tally: &mut Tally) -> Result<u64>;
    fn ack(&self, id: u64) -> Result<()>;
    fn is_empty(&self) -> Result<bool>;
}

/// Orders the records of a key-value store by partition, then by offset.
fn key(partition: usize, offset: u64) -> u64 {
    (partition as u64) << 32 | offset
}
