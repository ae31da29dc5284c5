//! A page of an `.index` or `.timeindex`: where some of a segment's blocks start.

use std::ops::Range;

use super::checksum;
use super::wire::{Put, Reader};

/// A block's position, and its first offset or its latest time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Landmark {
    pub key: i64,
    pub position: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Page {
    /// The bytes of the `.log` that it describes.
    pub covers: Range<u64>,
    /// In order of position. The keys rise.
    pub landmarks: Vec<Landmark>,
}

impl Page {
    /// Adds a later block, unless its key is no higher than one before it.
    pub(crate) fn push(&mut self, landmark: Landmark) {
        if (self.landmarks.last()).is_none_or(|last| last.key < landmark.key) {
            self.landmarks.push(landmark);
        }
    }

    pub(crate) fn encode(&self, seed: u32) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_varint(self.covers.start);
        body.put_varint(self.covers.end);
        let (mut key, mut position) = (0, self.covers.start);
        for landmark in &self.landmarks {
            body.put_signed(landmark.key.wrapping_sub(key));
            body.put_varint(landmark.position - position);
            (key, position) = (landmark.key, landmark.position);
        }
        let mut page = checksum(seed, &body).to_le_bytes().to_vec();
        page.put_counted(&body);
        page
    }

    /// Takes the next page from `file`.
    pub(crate) fn decode(file: &mut Reader<'_>, seed: u32) -> Option<Self> {
        let (expected, body) = (file.u32()?, file.counted()?);
        if checksum(seed, body) != expected {
            return None;
        }
        let mut body = Reader(body);
        let covers = body.varint()?..body.varint()?;
        let (mut key, mut position) = (0_i64, covers.start);
        let mut landmarks = Vec::new();
        while !body.0.is_empty() {
            key = key.wrapping_add(body.signed()?);
            position = position.checked_add(body.varint()?)?;
            landmarks.push(Landmark { key, position });
        }
        (position < covers.end).then_some(Self { covers, landmarks })
    }
}
