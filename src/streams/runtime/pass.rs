//! One pass over an instance's tasks: records and timers in, one transaction out.

use super::commits;
use super::feed::{Feed, Lane, Shelf, value_bytes};
use super::pace::{OPEN, Pace};
use super::task::Task;
use crate::streams::Totals;
use crate::streams::flow::{Context, Outbox, guarded};
use crate::streams::plan::{Plan, StoreKind};
use crate::{BoxError, Broker, Consumer, Error, Message, Record, Result, Transaction};

/// A pass ends once it has this much output...
const MAX_BYTES: usize = 1 << 20;

/// ...or has taken this long, so that slow code does not hold up results or rebalances.
const MAX_MILLIS: i64 = 100;

pub(super) struct Pass<'a> {
    plan: &'a Plan,
    broker: &'a Broker,
    transaction: Transaction,
    outbox: Outbox,
    totals: Totals,
    now: i64,
    horizons: Vec<i64>,
    /// How many records and timers it may deal with.
    budget: usize,
    /// How many it has dealt with.
    pub done: usize,
    bytes: usize,
}

impl<'a> Pass<'a> {
    pub(super) fn new(plan: &'a Plan, broker: &'a Broker, budget: usize) -> Self {
        Self {
            plan,
            broker,
            transaction: broker.transaction(),
            outbox: Outbox::default(),
            totals: Totals::default(),
            now: broker.now(),
            horizons: Vec::new(),
            budget,
            done: 0,
            bytes: 0,
        }
    }

    /// After an error the tasks are ahead of what is committed, and must be dropped.
    pub(super) fn run(&mut self, tasks: &mut [Task]) -> Result<()> {
        // In this order, whatever was sent before a record of the user's topics is either behind
        // a head, or in a repartition topic's lane.
        let mut lanes = self.lanes(tasks, false)?;
        let pace = Pace::read(self.plan, self.broker, tasks)?;
        lanes.extend(self.lanes(tasks, true)?);
        lanes.sort_by_key(|lane| (lane.source.looks_up, !lane.source.is_table));
        self.horizons = pace.horizons();
        let gates = Vec::from_iter(tasks.iter().map(|task| pace.gate(task)));

        for task in &mut *tasks {
            task.is_blocked = false;
            self.run_due(task)?;
        }
        let shelf = Shelf::new(lanes.len(), self.budget);
        let mut feed = Feed::new(self.broker, &lanes, &shelf)?;
        while self.done < self.budget
            && let Some((lane, time, message)) = feed.next()?
        {
            let (task, gate) = (&mut tasks[lane.task], &gates[lane.task]);
            if !task.is_blocked && lane.source.waits() {
                task.is_blocked = !gate.admits(task, lane.input, time)?;
            }
            if task.is_blocked {
                feed.abandon_lane();
            } else {
                self.process(task, lane, message, gate.horizon)?;
                self.run_due(task)?;
            }
        }
        Ok(())
    }

    pub(super) fn commit(mut self, tasks: &mut [Task], consumer: &Consumer) -> Result<Totals> {
        if tasks.iter().any(|task| task.is_touched) {
            for task in tasks.iter_mut().filter(|task| task.is_touched) {
                task.save(self.plan, consumer, &mut self.transaction)?;
            }
            self.transaction.commit()?;
            commits::announce();
        }
        Ok(self.totals)
    }

    /// What there is to read now, of the repartition topics or of the others.
    fn lanes(&mut self, tasks: &mut [Task], repartitions: bool) -> Result<Vec<Lane<'a>>> {
        let mut lanes = Vec::new();
        for (task_index, task) in tasks.iter_mut().enumerate() {
            for (index, input) in task.inputs.iter_mut().enumerate() {
                let source = &self.plan.sources[input.source];
                if source.is_repartition() != repartitions {
                    continue;
                }
                let offsets = self.broker.offsets(&input.partition)?;
                if input.position < offsets.start {
                    if !self.plan.skips_deleted {
                        return Err(Error::Deleted {
                            partition: input.partition.clone(),
                            offsets: input.position..offsets.start,
                        });
                    }
                    self.totals.deleted += offsets.start - input.position;
                    (input.position, task.is_touched) = (offsets.start, true);
                }
                if input.position < offsets.end {
                    lanes.push(Lane {
                        source,
                        partition: input.partition.clone(),
                        offsets: input.position..offsets.end,
                        record_bytes: input.record_bytes,
                        task: task_index,
                        input: index,
                    });
                }
            }
        }
        Ok(lanes)
    }

    #[inline]
    fn process(
        &mut self,
        task: &mut Task,
        lane: &Lane<'_>,
        message: Message<'_>,
        horizon: i64,
    ) -> Result<()> {
        if task.inputs[lane.input].has_unchecked_keys {
            self.check_keys(task, lane, message)?;
        }
        if self.plan.dead_letters.is_some() {
            task.states().for_each(|state| state.mark());
        }
        let before = self.totals;
        let mut cx = self.context(task, horizon);
        let mut readers = lane.source.readers.iter();
        if let Err(cause) = guarded(|| readers.try_for_each(|read| read(&mut cx, message))) {
            self.outbox.clear();
            self.totals = before;
            self.bury(task, message, cause)?;
        }
        self.finish(task, Some(message))
            .map_err(|error| match error {
                Error::InvalidRecord { .. } | Error::TooLarge { .. } => {
                    failure(message, error.into())
                }
                error => error,
            })?;
        let input = &mut task.inputs[lane.input];
        (input.position, input.record_bytes) = (message.offset() + 1, value_bytes(message));
        self.totals.processed += 1;
        Ok(())
    }

    /// Closes windows and fires timers. Any that are left when the budget ends start the next pass.
    #[inline]
    fn run_due(&mut self, task: &mut Task) -> Result<()> {
        for &id in &self.plan.groups[task.group].stores {
            let store = &self.plan.stores[id];
            let now = (store.kind == StoreKind::Alarms).then_some(self.now);
            while self.done < self.budget
                && let Some(on_due) = &store.on_due
                && let Some(place) = task.stores[id]
                    .as_mut()
                    .and_then(|state| state.pop_due(now))
            {
                let partition = task.partition;
                let mut cx = self.context(task, OPEN);
                guarded(|| on_due(&mut cx, place)).map_err(|cause| Error::Timer {
                    state: store.name.clone(),
                    partition,
                    source: cause.into(),
                })?;
                self.finish(task, None)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn context<'t>(&'t mut self, task: &'t mut Task, horizon: i64) -> Context<'t> {
        Context {
            stores: &mut task.stores,
            outbox: &mut self.outbox,
            totals: &mut self.totals,
            now: self.now,
            horizon,
            horizons: &self.horizons,
        }
    }

    /// Accepts the work of one record or timer.
    #[inline]
    fn finish(&mut self, task: &mut Task, cause: Option<Message<'_>>) -> Result<()> {
        self.bytes += (self.outbox).post(&self.plan.sinks, cause, &mut self.transaction)?;
        task.is_touched = true;
        self.done += 1;
        // The clock costs as much as a simple record, so it is read seldom once work proves quick.
        let is_time_to_look = self.done.is_power_of_two() || self.done.is_multiple_of(256);
        if self.bytes >= MAX_BYTES || (is_time_to_look && self.broker.now() - self.now > MAX_MILLIS)
        {
            self.budget = self.done;
        }
        Ok(())
    }

    /// Takes back what a failed record did and sends it to the dead letters, or else stops.
    #[cold]
    fn bury(&mut self, task: &mut Task, message: Message<'_>, cause: BoxError) -> Result<()> {
        let Some(topic) = &self.plan.dead_letters else {
            return Err(failure(message, cause));
        };
        task.states().for_each(|state| state.roll_back());
        let cause = cause.to_string();
        self.bytes += cause.len() + value_bytes(message);
        self.totals.dead_letters += 1;
        let letter = Record::forward(topic, message)
            .header("logweir.error", cause)
            .header("logweir.topic", message.topic())
            .header("logweir.partition", message.partition().to_string())
            .header("logweir.offset", message.offset().to_string());
        self.transaction.send(letter)
    }

    #[cold]
    fn check_keys(&self, task: &mut Task, lane: &Lane<'_>, message: Message<'_>) -> Result<()> {
        let leader = &self.plan.sources[task.inputs[0].source];
        // A record whose key is at fault proves nothing here, and fails when it is processed.
        let verdict = guarded(|| Ok(lane.source.keys.agrees(&*leader.keys, message)));
        match verdict.unwrap_or(None) {
            Some(true) => task.inputs[lane.input].has_unchecked_keys = false,
            Some(false) => {
                let (one, other) = (&leader.topic, &lane.source.topic);
                return Err(self.plan.invalid(format!(
                    "it joins {one:?} with {other:?}, whose codecs spell keys differently, so that equal keys lie in different partitions; `repartition` a stream"
                )));
            }
            None => {}
        }
        Ok(())
    }
}

fn failure(message: Message<'_>, cause: BoxError) -> Error {
    Error::Processing {
        partition: message.topic_partition().clone(),
        offset: message.offset(),
        source: cause.into(),
    }
}
