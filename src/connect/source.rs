//! Sources: what a poll sends and the position after it are one transaction.

use serde::{Serialize, de::DeserializeOwned};

use super::Connector;
use super::runner::Run;
use super::running::{Order, Running};
use crate::{BoxError, Record, Result, Transaction};

/// Something that records are read from, and that can go back to a position.
///
/// After any error the runner drops what that poll sent, waits, and calls [`open`](Self::open) again.
pub trait Source: Send + 'static {
    /// A place in the input. It is stored as JSON.
    type Position: Serialize + DeserializeOwned;

    /// Gets ready to read what follows `position`, or from the start.
    ///
    /// # Errors
    ///
    /// Any that the input gives.
    fn open(&mut self, position: Option<Self::Position>) -> Result<(), BoxError>;

    /// Sends the next records, some megabytes at most. It should not wait long for any, since the
    /// connector stops only between polls.
    ///
    /// # Errors
    ///
    /// Any that the input or the outbox gives.
    fn poll(&mut self, outbox: &mut Outbox) -> Result<Flow, BoxError>;

    /// The place just past the last record that was sent.
    fn position(&self) -> Self::Position;
}

/// What a source expects after a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// There may be more at once.
    More,
    /// There is no more for now.
    Idle,
    /// There will be no more.
    Ended,
}

/// Takes one poll's records, for any topics.
#[derive(Debug)]
pub struct Outbox {
    transaction: Transaction,
    records: u64,
}

impl Outbox {
    /// Adds a record.
    ///
    /// # Errors
    ///
    /// As for [`Transaction::send`].
    pub fn send(&mut self, record: Record<'_>) -> Result<()> {
        self.transaction.send(record)?;
        self.records += 1;
        Ok(())
    }
}

impl Connector {
    /// Starts reading `source`, from where a connector of this name last committed.
    ///
    /// # Errors
    ///
    /// [`Connector`](crate::Error::Connector) if no thread can be started. Later errors come from
    /// the [`Running`].
    pub fn source(self, mut source: impl Source) -> Result<Running> {
        self.spawn(move |run| pump(run, &mut source))
    }
}

fn pump(run: &mut Run, source: &mut impl Source) -> Result<(), BoxError> {
    source.open(run.restore()?)?;
    let mut committed = serde_json::to_vec(&source.position())?;
    loop {
        // Read first, so that "finish" takes in all that was there when it was ordered.
        let order = run.control.order();
        if order == Order::Stop {
            return Ok(());
        }
        let mut outbox = Outbox {
            transaction: run.connector.broker.transaction(),
            records: 0,
        };
        let flow = source.poll(&mut outbox)?;
        let position = source.position();
        let reached = serde_json::to_vec(&position)?;
        let has_moved = outbox.records > 0 || reached != committed;
        if has_moved {
            run.commit(outbox.transaction, &position)?;
            committed = reached;
        }
        if has_moved || flow != Flow::More {
            run.moved(outbox.records);
        }
        match (flow, order) {
            (Flow::More, _) => {}
            (Flow::Idle, Order::Run) => run
                .control
                .pause(run.connector.idle_interval, Order::Finish),
            (Flow::Idle | Flow::Ended, _) => return Ok(()),
        }
    }
}
