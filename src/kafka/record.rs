//! One record of a Kafka batch: zigzag varints, and counted bytes with -1 for "absent".

use super::Flaw;
use crate::{Message, Record};

/// A header takes 2 bytes in the file and far more in memory.
const MAX_HEADERS: i64 = 1 << 20;

const CUT_SHORT: Flaw = Flaw::Borrowed("a record's lengths do not add up");

/// A record as it stands in its batch.
pub(super) struct Entry<'a> {
    pub offset_delta: i64,
    pub time_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

impl<'a> Entry<'a> {
    /// Takes a record from the front of `rest`.
    pub(super) fn decode(rest: &mut &'a [u8]) -> Result<Self, Flaw> {
        let fields = &mut take_bytes(rest)?.ok_or(CUT_SHORT)?;
        let _unused_attributes = fields.split_off_first().ok_or(CUT_SHORT)?;
        let mut entry = Self {
            time_delta: take_varint(fields)?,
            offset_delta: take_varint(fields)?,
            key: take_bytes(fields)?,
            value: take_bytes(fields)?,
            headers: Vec::new(),
        };
        let count = take_varint(fields)?;
        if !(0..=MAX_HEADERS).contains(&count) {
            return Err(format!("a record has {count} headers; the limit is {MAX_HEADERS}").into());
        }
        for _ in 0..count {
            let name = take_bytes(fields)?.and_then(|name| str::from_utf8(name).ok());
            let name = name.ok_or("a header's name is not UTF-8 text")?;
            entry.headers.push((name, take_bytes(fields)?));
        }
        fields.is_empty().then_some(entry).ok_or(CUT_SHORT)
    }

    /// Its key, value and headers, bound for `topic`.
    pub(super) fn to_record(&self, topic: &'a str) -> Record<'a> {
        let mut record = match self.value {
            Some(value) => Record::new(topic, value),
            None => Record::empty(topic),
        };
        if let Some(key) = self.key {
            record = record.key(key);
        }
        (self.headers.iter()).fold(record, |record, &(name, value)| match value {
            Some(value) => record.header(name, value),
            None => record.null_header(name),
        })
    }
}

/// Appends a message. `fields` is scratch space, since the record's length comes first.
pub(super) fn encode(
    message: Message<'_>,
    offset_delta: i64,
    time_delta: i64,
    fields: &mut Vec<u8>,
    out: &mut Vec<u8>,
) {
    fields.clear();
    fields.push(0);
    put_varint(time_delta, fields);
    put_varint(offset_delta, fields);
    put_bytes(message.key(), fields);
    put_bytes(message.value(), fields);
    put_varint(message.headers().count() as i64, fields);
    for (name, value) in message.headers() {
        put_bytes(Some(name.as_bytes()), fields);
        put_bytes(value, fields);
    }
    put_bytes(Some(fields), out);
}

#[inline]
fn take_varint(rest: &mut &[u8]) -> Result<i64, Flaw> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first().ok_or(CUT_SHORT)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err("a record holds a number of more than 64 bits".into())
}

#[inline]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Flaw> {
    match usize::try_from(take_varint(rest)?) {
        Ok(length) => rest.split_off(..length).map(Some).ok_or(CUT_SHORT),
        Err(_) => Ok(None),
    }
}

fn put_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    put_varint(bytes.map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn put_varint(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
