//! A consumer as a `Stream` of single messages.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::holdings::Request;
use super::{Consumer, OffsetReset};
use crate::error::{Error, Result};
use crate::message::OwnedMessage;

/// A consumer's messages, one by one, until the broker closes. It derefs to the consumer.
///
/// It holds no message back, so a commit covers exactly what it has given and dropping it loses
/// nothing. Records that were deleted before it reached them come as one
/// [`Error::OffsetOutOfRange`], and then it goes on.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct MessageStream<'a>(&'a mut Consumer);

impl Consumer {
    /// The messages as a [`Stream`]. [`poll_async`](Self::poll_async) is faster: it copies nothing.
    pub fn stream(&mut self) -> MessageStream<'_> {
        MessageStream(self)
    }
}

impl Stream for MessageStream<'_> {
    type Item = Result<OwnedMessage>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let skips = self.config.offset_reset != OffsetReset::None;
        let request = Request {
            max_records: 1,
            min_bytes: 0,
            skip_deleted: false,
        };
        let polled = ready!(self.poll_messages(context, request));
        match &polled {
            Err(Error::Closed) => return Poll::Ready(None),
            Err(Error::OffsetOutOfRange {
                partition,
                offset,
                available,
            }) if skips && *offset < available.start => {
                self.holdings
                    .change(partition, |feed| feed.seek(available.start))?;
            }
            _ => {}
        }
        Poll::Ready(polled?.iter().next().map(|message| Ok(message.detach())))
    }
}

impl Deref for MessageStream<'_> {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        self.0
    }
}

impl DerefMut for MessageStream<'_> {
    fn deref_mut(&mut self) -> &mut Consumer {
        self.0
    }
}

impl Drop for MessageStream<'_> {
    fn drop(&mut self) {
        self.0.stop_waiting();
    }
}
