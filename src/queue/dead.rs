//! The way into the dead letters, and the two ways out. Each move is one frame.

use super::board::{Board, DEAD, FIRST_PARTITION, Place, REDRIVEN, Stage, Ticket};
use super::envelope::Death;
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::format::record::Fields;
use crate::format::run::Entry;
use crate::message::{Message, OwnedMessage};
use crate::model::TopicPartition;
use crate::storage::{Batch, Caller, Then};

impl Shared {
    /// Moves the dying jobs to the dead letters. Those that it cannot are tried again next time,
    /// and it returns what stood in their way.
    #[inline]
    pub(super) fn bury_dying(&self, board: &mut Board, caller: Caller) -> Option<Error> {
        while let Some(ticket) = board.dying.pop_front() {
            if let Err(error) = self.bury(board, ticket, caller) {
                if matches!(error, Error::Full { .. }) {
                    // This task may not come back, so a waiting taker must see to the job.
                    self.signals.job.notify(1);
                } else {
                    tracing::warn!(queue = %self.parts, %error, "a job must wait to join the dead letters");
                }
                board.dying.push_back(ticket);
                return Some(error);
            }
            self.signals.room.notify(usize::MAX);
        }
        None
    }

    fn bury(&self, board: &mut Board, ticket: Ticket, caller: Caller) -> Result<()> {
        let Some(stored) = board.fetch(ticket)? else {
            return Ok(());
        };
        let job = self.as_pushed(ticket.place, stored)?;
        let Entry { time, fields, .. } = job.as_message().entry;
        let note = board.progress.note(ticket.place);
        let death = Death {
            id: job.id(),
            attempts: note.map_or(0, |note| note.attempts),
            reason: note.map_or("", |note| &note.reason),
        };
        let headers = death.wrap(fields.headers);

        let mut batch = self.engine.batch();
        let letter = Fields {
            headers: &headers,
            ..fields
        };
        batch.push_wrapped(&self.parts.letters[DEAD], time, letter)?;
        let accept = |batch: &mut Batch| self.engine.accept_from(caller, batch, Then::CarryOn);
        self.finish_places(board, [ticket.place].into_iter(), &mut batch, accept)?;
        board.pass_key_on(ticket);
        Ok(())
    }

    /// A job's record as it was first pushed or sent.
    #[inline]
    pub(super) fn as_pushed(&self, place: Place, stored: OwnedMessage) -> Result<OwnedMessage> {
        match place.lane {
            FIRST_PARTITION.. => Ok(stored),
            _ => Ok(self.open_letter(stored.as_message())?.1),
        }
    }

    /// A dead letter's death, and the job's record as it was first pushed or sent.
    pub(super) fn open_letter<'a>(&self, letter: Message<'a>) -> Result<(Death<'a>, OwnedMessage)> {
        let (death, fields) = self.unwrap(letter)?;
        let partition = &TopicPartition::new(&self.parts.name, death.id.partition);
        let entry = Entry {
            offset: death.id.offset,
            time: letter.timestamp(),
            fields,
        };
        Ok((death, Message { partition, entry }.detach()))
    }

    fn unwrap<'a>(&self, letter: Message<'a>) -> Result<(Death<'a>, Fields<'a>)> {
        Death::unwrap(letter.entry.fields).ok_or_else(|| {
            let (offset, name) = (letter.offset(), letter.topic_partition());
            let reason = format!("record {offset} of {name} is not a dead letter");
            Error::damaged(&self.engine.volume.layout.root, reason)
        })
    }

    /// Takes out those of the letters that are still there, and makes new jobs of them if asked.
    /// Returns how many.
    pub(super) fn remove_letters(&self, letters: &[Message<'_>], redrive: bool) -> Result<u64> {
        let place = |letter: &Message<'_>| Place {
            lane: DEAD,
            offset: letter.offset(),
        };
        self.with_board(|board| {
            let end = letters.last().map_or(0, |last| last.offset() + 1);
            board
                .progress
                .admit(DEAD, self.parts.letters[DEAD].start(), end);
            let is_there =
                |letter: &&Message<'_>| board.progress.stage(place(letter)) != Stage::Finished;
            let letters: Vec<_> = letters.iter().filter(is_there).collect();

            let mut batch = self.engine.batch();
            for letter in letters.iter().filter(|_| redrive) {
                let (death, fields) = self.unwrap(**letter)?;
                let home = board
                    .lanes
                    .get(FIRST_PARTITION + death.id.partition as usize);
                let (lane, fields) = match home.filter(|_| self.parts.group.is_none()) {
                    Some(home) => (home, fields),
                    None => (&board.lanes[REDRIVEN], letter.entry.fields),
                };
                batch.push_wrapped(&lane.partition, letter.timestamp(), fields)?;
            }
            let accept = |batch: &mut Batch| self.engine.accept(batch, Then::CarryOn);
            let places = letters.iter().copied().map(place);
            self.finish_places(board, places, &mut batch, accept)?;
            Ok(letters.len() as u64)
        })
    }
}
