//! One input's output, encoded, and held until it is known that the input did not fail.

use std::ops::Range;

use super::Outcome;
use crate::{Message, Record, Result, Transaction};

#[derive(Default)]
pub(in crate::streams) struct Outbox {
    bytes: Vec<u8>,
    letters: Vec<Letter>,
}

struct Letter {
    sink: usize,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    timestamp: i64,
}

impl Outbox {
    /// Adds a record for the plan's topic number `sink`, given how to write its key and value.
    #[inline]
    pub fn push(
        &mut self,
        sink: usize,
        timestamp: i64,
        key: Option<impl FnOnce(&mut Vec<u8>) -> Outcome>,
        value: Option<impl FnOnce(&mut Vec<u8>) -> Outcome>,
    ) -> Outcome {
        let letter = Letter {
            sink,
            key: key.map(|key| self.write(key)).transpose()?,
            value: value.map(|value| self.write(value)).transpose()?,
            timestamp,
        };
        self.letters.push(letter);
        Ok(())
    }

    #[inline]
    fn write(&mut self, field: impl FnOnce(&mut Vec<u8>) -> Outcome) -> Outcome<Range<usize>> {
        let start = self.bytes.len();
        field(&mut self.bytes)?;
        if self.bytes.len() < start {
            return Err("a codec must only append to its buffer".into());
        }
        Ok(start..self.bytes.len())
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.letters.clear();
    }

    /// Moves the records to the transaction, with the headers of their `cause`, and says how many
    /// bytes they hold.
    #[inline]
    pub fn post(
        &mut self,
        sinks: &[String],
        cause: Option<Message<'_>>,
        transaction: &mut Transaction,
    ) -> Result<usize> {
        let mut size = self.bytes.len();
        for letter in self.letters.drain(..) {
            let topic = sinks[letter.sink].as_str();
            let mut record = match letter.value {
                Some(value) => Record::new(topic, &self.bytes[value]),
                None => Record::empty(topic),
            };
            if let Some(key) = letter.key {
                record = record.key(&self.bytes[key]);
            }
            for (name, value) in cause.iter().flat_map(Message::headers) {
                size += name.len() + value.map_or(0, <[u8]>::len);
                record = match value {
                    Some(value) => record.header(name, value),
                    None => record.null_header(name),
                };
            }
            transaction.send(record.timestamp(letter.timestamp))?;
        }
        self.bytes.clear();
        Ok(size)
    }
}
