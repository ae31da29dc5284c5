//! A store as the runtime sees it: saved to and loaded from a compacted topic.
//!
//! A record's key is the slot and then the key, its value `[deadline, value]` and its timestamp the entry's.
//! The record with an empty key has the stream time as its timestamp. An entry is written once per
//! commit, however often it changed.

use std::any::Any;

use super::cells::Cells;
use super::store::Undo;
use super::{Entry, Place, Slot, Store};
use crate::streams::data::{pack, unpack, unpack_first};
use crate::streams::{Data, Key};
use crate::{BoxError, Error, Message, Messages, Record, Result, TopicPartition, Transaction};

/// A [`Store`] of any types.
pub(in crate::streams) trait State: Any + Send {
    /// Applies records of the changelog.
    fn load(&mut self, messages: &Messages) -> Result<()>;

    /// Adds what has changed to the transaction. If that fails to commit, drop the store.
    fn save(&mut self, changelog: &TopicPartition, transaction: &mut Transaction) -> Result<()>;

    /// The next entry whose deadline has come by `now`, or else by stream time.
    fn pop_due(&mut self, now: Option<i64>) -> Option<Place>;

    /// No entry falls due before this.
    fn next_deadline(&self) -> i64;

    /// Sets the point that [`roll_back`](Self::roll_back) returns to.
    fn mark(&mut self);

    fn roll_back(&mut self);
}

impl<K: Key, V: Data> State for Store<K, V> {
    fn load(&mut self, messages: &Messages) -> Result<()> {
        for message in messages {
            let what = || {
                let (partition, offset) = (message.topic_partition(), message.offset());
                format!(
                    "the state at offset {offset} of {partition} (reset the application if its type has changed)"
                )
            };
            self.apply(message)
                .map_err(|cause| failure(what(), cause))?;
        }
        self.changed.clear();
        self.deleted.clear();
        self.sweep();
        Ok(())
    }

    fn save(&mut self, changelog: &TopicPartition, transaction: &mut Transaction) -> Result<()> {
        let record = || Record::empty(changelog.topic()).partition(changelog.partition());
        let cannot_pack = |cause| failure(format!("state for {changelog}"), cause);
        let (mut key, mut value) = (Vec::new(), Vec::new());
        // Deletions go first, since their slots may have been filled again.
        for (row, slot) in self.deleted.drain(..) {
            key.clear();
            pack(&slot, &mut key).map_err(cannot_pack)?;
            key.extend_from_slice(&self.rows[row.0].key);
            transaction.send(record().key(&key))?;
        }
        for (row, slot) in self.changed.drain(..) {
            let row = &mut self.rows[row.0];
            key.clear();
            pack(&slot, &mut key).map_err(cannot_pack)?;
            key.extend_from_slice(&row.key);
            let Some(cell) = row.get_mut(slot).filter(|cell| cell.is_changed) else {
                continue;
            };
            (cell.is_changed, cell.is_logged) = (false, true);
            value.clear();
            pack(&(cell.entry.deadline, &cell.entry.value), &mut value).map_err(cannot_pack)?;
            let record = Record::new(changelog.topic(), &value).partition(changelog.partition());
            transaction.send(record.key(&key).timestamp(cell.entry.timestamp))?;
        }
        if std::mem::replace(&mut self.saved_time, self.time) != self.time {
            let record = Record::new(changelog.topic(), "").partition(changelog.partition());
            transaction.send(record.key("").timestamp(self.time))?;
        }
        self.undo = None;
        self.sweep();
        Ok(())
    }

    fn pop_due(&mut self, now: Option<i64>) -> Option<Place> {
        loop {
            let (deadline, place) = self.agenda.pop(now.unwrap_or(self.time))?;
            if self
                .get(place)
                .is_some_and(|entry| entry.deadline == deadline)
            {
                return Some(place);
            }
        }
    }

    fn next_deadline(&self) -> i64 {
        self.agenda.earliest()
    }

    fn mark(&mut self) {
        let mut entries = self.undo.take().map_or(Vec::new(), |undo| undo.entries);
        entries.clear();
        let time = self.time;
        self.undo = Some(Undo { time, entries });
    }

    fn roll_back(&mut self) {
        let Some(undo) = self.undo.take() else { return };
        self.time = undo.time;
        for (place, before) in undo.entries.into_iter().rev() {
            match before {
                Some(entry) => self.put(place, entry),
                None => drop(self.remove(place)),
            }
        }
    }
}

impl<K: Key, V: Data> Store<K, V> {
    fn apply(&mut self, message: Message<'_>) -> Result<(), BoxError> {
        let Some(key) = message.key().filter(|key| !key.is_empty()) else {
            self.saved_time = self.advance(message.timestamp());
            return Ok(());
        };
        let (slot, key): (Slot, _) = unpack_first(key)?;
        let row = (self.find_packed(key)).unwrap_or_else(|| self.add_row(Cells::new(key)));
        let Some((deadline, value)) = message.value().map(unpack).transpose()? else {
            self.remove((row, slot));
            return Ok(());
        };
        self.put(
            (row, slot),
            Entry::new(value, message.timestamp(), deadline),
        );
        if let Some(cell) = self.rows[row.0].get_mut(slot) {
            (cell.is_changed, cell.is_logged) = (false, true);
        }
        Ok(())
    }
}

fn failure(what: String, cause: BoxError) -> Error {
    let source = cause.into();
    Error::Codec { what, source }
}
