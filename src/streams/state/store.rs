//! One partition's state in memory, with what has changed since the last commit.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::agenda::Agenda;
use super::{Entry, NEVER, Place, Row, Slot};
use crate::streams::{Data, Key};

pub(in crate::streams) struct Store<K, V> {
    /// Stream time: the highest event time that the operator has seen. It never falls.
    pub(super) time: i64,
    pub(super) saved_time: i64,
    hasher: foldhash::fast::RandomState,
    index: HashTable<usize>,
    pub(super) rows: Vec<Cells<K, V>>,
    vacant: Vec<Row>,
    maybe_empty: Vec<Row>,
    len: usize,
    pub(super) agenda: Agenda,
    pub(super) changed: Vec<Place>,
    pub(super) deleted: Vec<Place>,
    /// Present while a failed record's changes may have to be taken back.
    pub(super) undo: Option<Undo<V>>,
}

pub(super) struct Cells<K, V> {
    pub key: K,
    /// Sorted by slot.
    cells: VecDeque<Cell<V>>,
}

pub(super) struct Cell<V> {
    slot: Slot,
    pub entry: Entry<V>,
    pub is_changed: bool,
    /// Whether the changelog has this slot, which then takes a tombstone to delete.
    pub is_logged: bool,
}

pub(super) struct Undo<V> {
    pub time: i64,
    pub entries: Vec<(Place, Option<Entry<V>>)>,
}

impl<K, V> Cells<K, V> {
    #[inline]
    fn search(&self, slot: Slot) -> Result<usize, usize> {
        // Time mostly moves forward, so the last slot is the likely one.
        match self.cells.back() {
            Some(last) if last.slot == slot => Ok(self.cells.len() - 1),
            Some(last) if last.slot < slot => Err(self.cells.len()),
            _ => self.cells.binary_search_by_key(&slot, |cell| cell.slot),
        }
    }

    pub(super) fn cell_mut(&mut self, slot: Slot) -> Option<&mut Cell<V>> {
        self.cells.get_mut(self.search(slot).ok()?)
    }
}

impl<K: Key, V: Data> Store<K, V> {
    pub fn new() -> Self {
        Self {
            time: i64::MIN,
            saved_time: i64::MIN,
            hasher: Default::default(),
            index: HashTable::new(),
            rows: Vec::new(),
            vacant: Vec::new(),
            maybe_empty: Vec::new(),
            len: 0,
            agenda: Agenda::default(),
            changed: Vec::new(),
            deleted: Vec::new(),
            undo: None,
        }
    }

    /// Moves stream time up to `time`, and returns stream time.
    #[inline]
    pub fn advance(&mut self, time: i64) -> i64 {
        self.time = self.time.max(time.min(NEVER - 1));
        self.time
    }

    #[inline]
    pub fn find(&self, key: &K) -> Option<Row> {
        let is_wanted = |&row: &usize| self.rows[row].key == *key;
        let found = self.index.find(self.hasher.hash_one(key), is_wanted);
        found.copied().map(Row)
    }

    /// The key's row, which is added if it is new.
    #[inline]
    pub fn row(&mut self, key: &K) -> Row {
        self.find(key).unwrap_or_else(|| self.add_row(key))
    }

    fn add_row(&mut self, key: &K) -> Row {
        let (key, cells) = (key.clone(), VecDeque::with_capacity(1));
        let row = self.vacant.pop().unwrap_or(Row(self.rows.len()));
        match self.rows.get_mut(row.0) {
            Some(vacant) => *vacant = Cells { key, cells },
            None => self.rows.push(Cells { key, cells }),
        }
        let hash = |&row: &usize| self.hasher.hash_one(&self.rows[row].key);
        self.index.insert_unique(hash(&row.0), row.0, hash);
        self.maybe_empty.push(row);
        row
    }

    pub fn key(&self, row: Row) -> &K {
        &self.rows[row.0].key
    }

    #[inline]
    pub fn get(&self, (row, slot): Place) -> Option<&Entry<V>> {
        let row = &self.rows[row.0];
        Some(&row.cells[row.search(slot).ok()?].entry)
    }

    /// The row's entries whose slots start from `first` to `last`, in order.
    pub fn range(
        &self,
        row: Row,
        first: i64,
        last: i64,
    ) -> impl DoubleEndedIterator<Item = (Slot, &Entry<V>)> {
        let cells = &self.rows[row.0].cells;
        let start = cells.partition_point(|cell| cell.slot.0 < first);
        let end = cells.partition_point(|cell| cell.slot.0 <= last);
        (cells.range(start..end.max(start))).map(|cell| (cell.slot, &cell.entry))
    }

    pub fn entries(&self) -> impl Iterator<Item = (Place, &Entry<V>)> {
        self.rows.iter().enumerate().flat_map(|(index, row)| {
            (row.cells.iter()).map(move |cell| ((Row(index), cell.slot), &cell.entry))
        })
    }

    /// The entry, if there is one, to change anything but its deadline.
    #[inline]
    pub fn edit(&mut self, place: Place) -> Option<&mut Entry<V>> {
        let cell = self.rows[place.0.0].cell_mut(place.1)?;
        if let Some(undo) = &mut self.undo {
            undo.entries.push((place, Some(cell.entry.clone())));
        }
        if !std::mem::replace(&mut cell.is_changed, true) {
            self.changed.push(place);
        }
        Some(&mut cell.entry)
    }

    pub fn put(&mut self, place: Place, entry: Entry<V>) {
        if self.get(place).map(|old| old.deadline) != Some(entry.deadline) {
            self.agenda.add(entry.deadline, place);
        }
        let row = &mut self.rows[place.0.0];
        let Err(position) = row.search(place.1) else {
            return self.edit(place).map_or((), |old| *old = entry);
        };
        let cell = Cell {
            slot: place.1,
            entry,
            is_changed: true,
            is_logged: false,
        };
        row.cells.insert(position, cell);
        self.len += 1;
        self.changed.push(place);
        if let Some(undo) = &mut self.undo {
            undo.entries.push((place, None));
        }
    }

    /// Adds an entry after all others of the row that have its timestamp.
    pub fn append(&mut self, row: Row, entry: Entry<V>) {
        let time = entry.timestamp;
        let last = self.range(row, time, time).next_back();
        let slot = (time, last.map_or(0, |(slot, _)| slot.1 + 1));
        self.put((row, slot), entry);
    }

    pub fn remove(&mut self, place: Place) -> Option<Entry<V>> {
        let row = &mut self.rows[place.0.0];
        let cell = row.cells.remove(row.search(place.1).ok()?)?;
        self.len -= 1;
        if row.cells.is_empty() {
            self.maybe_empty.push(place.0);
        }
        if cell.is_logged {
            self.deleted.push(place);
        }
        if let Some(undo) = &mut self.undo {
            undo.entries.push((place, Some(cell.entry.clone())));
        }
        Some(cell.entry)
    }

    /// Frees what deleted entries have left behind. Earlier [`Row`]s mean nothing afterwards.
    pub(super) fn sweep(&mut self) {
        for row in self.maybe_empty.drain(..) {
            let Cells { key, cells } = &mut self.rows[row.0];
            if cells.is_empty()
                && let Ok(found) =
                    (self.index).find_entry(self.hasher.hash_one(&*key), |&other| other == row.0)
            {
                found.remove();
                *cells = VecDeque::new();
                self.vacant.push(row);
            }
        }
        if self.agenda.len() > 2 * self.len + self.rows.len() {
            let mut agenda = Agenda::default();
            (self.entries()).for_each(|(place, entry)| agenda.add(entry.deadline, place));
            self.agenda = agenda;
        }
    }
}
