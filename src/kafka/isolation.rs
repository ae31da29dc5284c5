//! What a `read_committed` consumer sees of a partition: no aborted transaction, and nothing from
//! the start of the first open one. The markers in the log decide, so no index file is trusted.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use super::batch::{Batch, Outcome};
use super::folder::Folder;
use super::segment::each_batch;
use crate::Error;

#[derive(Default)]
pub(super) struct Survey {
    /// From each aborted transaction's producer and first offset to its marker's offset.
    aborted: BTreeMap<(i64, u64), u64>,
    /// The first offset of each producer's open transaction.
    open: HashMap<i64, u64>,
    /// Past the last batch that could be read.
    end: u64,
    /// What kept the survey from reaching the end of the folder.
    pub failure: Option<Error>,
}

impl Survey {
    /// Reads the whole folder, and reports how many bytes it has passed.
    pub(super) fn of(folder: &Folder, mut on_progress: impl FnMut(u64)) -> Self {
        let mut survey = Self::default();
        let walked = each_batch(folder, |batch, spot| {
            on_progress(spot.bytes_before);
            let outcome = batch.is_control().then(|| batch.outcome()).transpose();
            survey.note(batch, outcome.map_err(|flaw| spot.blame(flaw))?.flatten());
            Ok(ControlFlow::Continue(()))
        });
        // An empty last segment says by its name where the log ends.
        if let (Ok(()), Some(last)) = (&walked, folder.segments.last()) {
            survey.end = survey.end.max(last.base);
        }
        survey.failure = walked.err();
        survey
    }

    fn note(&mut self, batch: &Batch<'_>, outcome: Option<Outcome>) {
        self.end = batch.offsets.end;
        let Some(producer) = batch.transaction() else {
            return;
        };
        if !batch.is_control() {
            self.open.entry(producer).or_insert(batch.offsets.start);
        } else if outcome.is_some()
            && let Some(first) = self.open.remove(&producer)
            && outcome == Some(Outcome::Aborted)
        {
            self.aborted.insert((producer, first), batch.offsets.start);
        }
    }

    /// Where the first open transaction starts.
    pub(super) fn open_transaction(&self) -> Option<u64> {
        self.open.values().min().copied()
    }

    /// Kafka's "last stable offset".
    pub(super) fn stable_end(&self) -> u64 {
        self.open_transaction().unwrap_or(self.end)
    }

    pub(super) fn is_aborted(&self, batch: &Batch<'_>) -> bool {
        let offset = batch.offsets.start;
        batch.transaction().is_some_and(|producer| {
            let mut earlier = self.aborted.range((producer, 0)..=(producer, offset));
            (earlier.next_back()).is_some_and(|(_, &marker)| offset < marker)
        })
    }
}
