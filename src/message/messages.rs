//! The result of one poll or read: slices of blocks, decoded as they are iterated.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, slice};

use bytes::Bytes;

use super::{Message, OwnedMessage};
use crate::format::run::Entries;
use crate::format::wire::Reader;
use crate::model::TopicPartition;

/// One poll's result: `Send + 'static`, and valid whatever happens to the log afterwards.
///
/// Iterate over a reference for [`Message`]s, which copy nothing, or by value for
/// [`OwnedMessage`]s.
#[derive(Clone, Default)]
pub struct Messages {
    slices: Vec<Slice>,
    len: usize,
    pub(crate) skipped: Vec<(TopicPartition, Range<u64>)>,
    /// For each partition, what its group needs in order to commit these offsets.
    pub(crate) origins: Vec<(Arc<dyn Any + Send + Sync>, Range<u64>)>,
}

/// Part of a verified run, with the offset and time at which it starts.
#[derive(Clone)]
pub(crate) struct Slice {
    pub partition: TopicPartition,
    pub bytes: Bytes,
    pub offset: u64,
    pub time: i64,
}

impl Slice {
    #[inline]
    fn entries(&self) -> Entries<'_> {
        Entries {
            rest: Reader(&self.bytes),
            offset: self.offset,
            time: self.time,
        }
    }
}

impl Messages {
    /// How many messages there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The messages, in offset order within each partition.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter {
            slices: self.slices.iter(),
            partition: None,
            entries: Entries::default(),
            left: self.len,
        }
    }

    /// Offsets that were deleted before this consumer reached them.
    pub fn skipped(&self) -> &[(TopicPartition, Range<u64>)] {
        &self.skipped
    }

    /// Adds a slice that holds `count` records.
    #[inline]
    pub(crate) fn push(&mut self, slice: Slice, count: usize) {
        self.slices.push(slice);
        self.len += count;
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

/// Borrows each of the [`Messages`] in turn.
#[derive(Clone)]
pub struct Iter<'a> {
    slices: slice::Iter<'a, Slice>,
    partition: Option<&'a TopicPartition>,
    entries: Entries<'a>,
    left: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Message<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Message<'a>> {
        loop {
            if let Some(entry) = self.entries.next() {
                self.left = self.left.saturating_sub(1);
                let partition = self.partition?;
                return Some(Message { partition, entry });
            }
            let slice = self.slices.next()?;
            self.partition = Some(&slice.partition);
            self.entries = slice.entries();
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl<'a> IntoIterator for &'a Messages {
    type Item = Message<'a>;
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// Copies out each of the [`Messages`] in turn.
#[derive(Default)]
pub struct IntoIter {
    slices: VecDeque<Slice>,
}

impl Iterator for IntoIter {
    type Item = OwnedMessage;

    fn next(&mut self) -> Option<OwnedMessage> {
        loop {
            let slice = self.slices.front_mut()?;
            let mut entries = slice.entries();
            if let Some(entry) = entries.next() {
                let partition = &slice.partition;
                let message = Message { partition, entry }.detach();
                let used = slice.bytes.len() - entries.rest.0.len();
                (slice.offset, slice.time) = (entries.offset, entries.time);
                bytes::Buf::advance(&mut slice.bytes, used);
                return Some(message);
            }
            self.slices.pop_front();
        }
    }
}

impl fmt::Debug for IntoIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IntoIter").finish_non_exhaustive()
    }
}

impl IntoIterator for Messages {
    type Item = OwnedMessage;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        let slices = self.slices.into();
        IntoIter { slices }
    }
}
