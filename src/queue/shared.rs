//! What all handles of one queue share: the lock around its board, and the way to the journal.
//!
//! A change to the board is accepted by the journal before the lock is let go, so the two have one
//! order. Nobody waits for a sync under the lock.

use std::sync::{Arc, Weak};
use std::time::Duration;

use event_listener::Event;

use super::board::{
    Board, Ending, FIRST_PARTITION, HAS_DELAYS, Place, REDRIVEN, Search, Taken, Token,
};
use super::clock::{Clock, Moment};
use super::config::QueueConfig;
use super::parts::Parts;
use super::stats::Survey;
use crate::env::Worker;
use crate::env::sync::{AtomicBool, Mutex, Ordering};
use crate::error::{Error, Result};
use crate::format::{Sequence, TopicId};
use crate::storage::{Batch, Caller, Engine, Finished, Partition, Then, Topic, Watcher};

/// Nothing tells of space that another program frees, so a full disk is tried this often.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub parts: Parts,
    pub clock: Clock,
    pub signals: Arc<Signals>,
    /// Held from a check of the capacity until the push is accepted.
    pub intake: Mutex<()>,
    pub survey: Mutex<Survey>,
    /// Whether a job has ever been pushed with a delay.
    pub has_delays: AtomicBool,
    /// A read-only broker has none.
    timer: Option<Arc<dyn Worker>>,
    guarded: Mutex<Guarded>,
}

struct Guarded {
    board: Board,
    is_restored: bool,
    /// When the timer has been asked to come by.
    alarm: Moment,
    /// One for each lane but the dead letters.
    bells: Vec<Arc<Bell>>,
}

#[derive(Default)]
pub(super) struct Signals {
    /// Wakes one taker, who wakes the next if there is more to take.
    pub job: Event,
    /// Wakes all who wait to push.
    pub room: Event,
    /// Wakes all who wait out a full disk.
    retry: Event,
}

/// A topic has changed, or the broker has closed.
impl Watcher for Signals {
    fn wake(&self) {
        self.job.notify(usize::MAX);
        self.room.notify(usize::MAX);
        self.retry.notify(usize::MAX);
    }
}

/// Tells a taker whenever a partition has new records.
struct Bell {
    this: Weak<Bell>,
    partition: Arc<Partition>,
    signals: Arc<Signals>,
}

impl Watcher for Bell {
    fn wake(&self) {
        self.partition.watch(u64::MAX, self.this.clone());
        self.signals.job.notify(1);
    }
}

impl Shared {
    /// Reads the queue's progress, and none of its jobs. Writes nothing.
    pub(super) fn load(
        engine: &Arc<Engine>,
        parts: Parts,
        timer: Option<Arc<dyn Worker>>,
    ) -> Result<Self> {
        let clock = Clock::start(engine);
        let mut board = Board::new(clock.clone(), parts.group.is_some());
        let topic = parts.topic(engine)?;
        let partitions = parts.letters.iter().chain(&topic.partitions);
        partitions.for_each(|partition| board.add_lane(partition));
        let has_delays = board
            .progress
            .load(&parts.state, &engine.volume.layout.root)?;
        // Beside a read-only broker, the attempts may well be running still.
        if timer.is_some() {
            board.take_over();
        }
        let signals = Arc::<Signals>::default();
        engine.watch_topics(Arc::downgrade(&signals) as _);
        Ok(Self {
            engine: Arc::clone(engine),
            parts,
            clock,
            signals,
            intake: Mutex::default(),
            survey: Mutex::default(),
            has_delays: AtomicBool::new(has_delays),
            timer,
            guarded: Mutex::new(Guarded {
                board,
                is_restored: false,
                alarm: Moment::NEVER,
                bells: Vec::new(),
            }),
        })
    }

    /// Orders the locks of several queues.
    pub(super) fn id(&self) -> TopicId {
        self.parts.state.id().topic
    }

    /// Runs `work` under the lock, then wakes those whom its changes concern.
    pub(super) fn with_board<R>(&self, work: impl FnOnce(&mut Board) -> Result<R>) -> Result<R> {
        let topic = self.parts.topic(&self.engine)?;
        let mut guard = self.guarded.lock();
        let guarded = &mut *guard;
        let result = (self.prepare(guarded, &topic)).and_then(|()| work(&mut guarded.board));
        let alarm = guarded.board.next_alarm();
        self.set_alarm(guarded, alarm);
        let may_have_ready = guarded.board.may_have_ready();
        drop(guard);
        if may_have_ready {
            self.signals.job.notify(1);
        }
        result
    }

    fn set_alarm(&self, guarded: &mut Guarded, alarm: Moment) {
        if alarm < guarded.alarm
            && let Some(timer) = &self.timer
        {
            guarded.alarm = alarm;
            timer.wake_at(alarm.since(Moment::default()));
        }
    }

    /// Completes once a take that found the disk full is worth repeating.
    pub(super) async fn wait_out_full_disk(&self) -> Result<()> {
        let listener = self.signals.retry.listen();
        self.engine.check_writable()?;
        let alarm = self.clock.now().plus(FULL_DISK_PAUSE);
        self.set_alarm(&mut self.guarded.lock(), alarm);
        listener.await;
        Ok(())
    }

    /// Takes in new partitions and, the first time, the jobs that an earlier run left.
    fn prepare(&self, guarded: &mut Guarded, topic: &Topic) -> Result<()> {
        let Guarded { board, bells, .. } = guarded;
        for partition in topic
            .partitions
            .iter()
            .skip(board.lanes.len() - FIRST_PARTITION)
        {
            board.add_lane(partition);
        }
        for lane in board.lanes.iter().skip(REDRIVEN + bells.len()) {
            let bell = Arc::new_cyclic(|this| Bell {
                this: this.clone(),
                partition: Arc::clone(&lane.partition),
                signals: Arc::clone(&self.signals),
            });
            lane.partition.watch(u64::MAX, bell.this.clone());
            bells.push(bell);
        }
        if !guarded.is_restored {
            board.restore()?;
            guarded.is_restored = true;
        }
        Ok(())
    }

    /// Has `accept` store the batch, with every unsaved change to the progress added to it.
    fn save(
        &self,
        board: &mut Board,
        batch: &mut Batch,
        accept: impl FnOnce(&mut Batch) -> Result<Sequence>,
    ) -> Result<Sequence> {
        board.progress.write(batch, &self.parts.state)?;
        accept(batch).inspect(|_| board.progress.mark_saved())
    }

    /// Does what time has made due. Returns what holds up the dying jobs, if anything does.
    pub(super) fn catch_up(&self, board: &mut Board, caller: Caller) -> Option<Error> {
        board.keep_time();
        self.timer.as_ref()?;
        self.bury_dying(board, caller)
    }

    /// One round of the timer.
    pub(super) fn tick(&self) -> Result<()> {
        let alarm = std::mem::replace(&mut self.guarded.lock().alarm, Moment::NEVER);
        if alarm == Moment::NEVER {
            return Ok(());
        }
        self.signals.retry.notify(usize::MAX);
        self.with_board(|board| {
            self.catch_up(board, Caller::Thread);
            Ok(())
        })
    }

    /// Begins attempts at up to `max` jobs. The attempts are written, but not synced.
    pub(super) fn take(
        &self,
        config: &QueueConfig,
        max: usize,
        caller: Caller,
    ) -> Result<(Vec<Taken>, Search)> {
        self.engine.check_writable()?;
        self.with_board(|board| {
            let obstacle = match self.catch_up(board, caller) {
                Some(full @ Error::Full { .. }) => return Err(full),
                obstacle => obstacle,
            };
            board.report_damage()?;
            let mut taken = Vec::new();
            let search = board.take(config, max, &mut taken);
            if taken.is_empty() {
                board.report_damage()?;
                if search? == Search::Complete {
                    // Deleting jobs' records makes room too, which only a search finds out.
                    self.signals.room.notify(usize::MAX);
                    return Ok((taken, Search::Complete));
                }
            }
            // With jobs to hand out, a failed read is left for the next search to meet.
            let accept =
                |batch: &mut Batch| self.engine.accept_from(caller, batch, Then::RelyOnWrite);
            if let Err(error) = self.save(board, &mut self.engine.batch(), accept) {
                taken
                    .iter()
                    .for_each(|job| board.end(job.token.place, Ending::Released));
                // Only one write hears why no room could be made, and that may have been a burial.
                return Err(obstacle
                    .filter(|_| matches!(error, Error::Full { .. }))
                    .unwrap_or(error));
            }
            Ok((taken, Search::Paused))
        })
    }

    /// Ends an attempt without success. After an error it has still ended, and the next frame says so.
    pub(super) fn end(
        &self,
        token: Token,
        ending: Ending,
        then: Then,
        caller: Caller,
    ) -> Result<Sequence> {
        self.with_board(|board| {
            self.check_held(board, token)?;
            board.end(token.place, ending);
            self.bury_dying(board, caller);
            let accept = |batch: &mut Batch| self.engine.accept_from(caller, batch, then);
            self.save(board, &mut self.engine.batch(), accept)
        })
    }

    /// Finishes these running jobs, if and only if `accept` stores the batch.
    pub(super) fn finish(
        &self,
        tokens: impl Iterator<Item = Token> + Clone,
        batch: &mut Batch,
        accept: impl FnOnce(&mut Batch) -> Result<Sequence>,
    ) -> Result<Sequence> {
        let sequence = self.with_board(|board| {
            tokens
                .clone()
                .try_for_each(|token| self.check_held(board, token))?;
            let places = tokens.map(|token| token.place);
            let sequence = self.finish_places(board, places.clone(), batch, accept)?;
            places.for_each(|place| board.succeed(place));
            Ok(sequence)
        })?;
        self.signals.room.notify(usize::MAX);
        Ok(sequence)
    }

    /// Marks records as finished in the progress, and takes that back unless the batch is stored.
    pub(super) fn finish_places(
        &self,
        board: &mut Board,
        places: impl Iterator<Item = Place>,
        batch: &mut Batch,
        accept: impl FnOnce(&mut Batch) -> Result<Sequence>,
    ) -> Result<Sequence> {
        let undo = Vec::from_iter(places.map(|place| (place, board.progress.finish(place))));
        self.save(board, batch, accept).inspect_err(|_| {
            (undo.into_iter()).for_each(|(place, was)| board.progress.reopen(place, was));
        })
    }

    pub(super) fn check_held(&self, board: &Board, token: Token) -> Result<()> {
        if board.holds(token) {
            return Ok(());
        }
        let (offset, queue) = (token.place.offset, &self.parts);
        let what = format!("job {offset} of {queue}, whose lease has run out,");
        Err(Error::Fenced { what })
    }

    /// Which of a lane's records cleaning may delete.
    pub(super) fn finished(&self, lane: usize) -> Finished {
        let board = &self.guarded.lock().board;
        match lane < board.lanes.len() {
            true => board.progress.finished(lane),
            false => Finished::default(),
        }
    }

    pub(super) fn cursor(&self, lane: usize) -> u64 {
        let board = &self.guarded.lock().board;
        match lane < board.lanes.len() {
            true => board.progress.cursor(lane),
            false => 0,
        }
    }

    /// Call before a delayed job's batch is accepted.
    pub(super) fn note_delay(&self, batch: &mut Batch) -> Result<()> {
        self.has_delays.store(true, Ordering::SeqCst);
        batch.push_state(&self.parts.state, HAS_DELAYS, Some(&[]))
    }
}
