//! One member of an application's group, which works only when it is stepped.
//!
//! Between steps its tasks are exactly what is committed. After any failure they are dropped, and
//! restored by the next step.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::commits::{self, Watch};
use super::pass::Pass;
use super::prepare;
use super::seat::Seat;
use super::task::Task;
use crate::streams::Totals;
use crate::streams::plan::{Plan, StoreKind};
use crate::{Broker, Error, Result, TopicPartition, WakeupHandle};

/// The most records and timers in one transaction.
const MAX_BUDGET: usize = 1 << 16;

/// Runs a share of an application on the thread that steps it. Dropping it hands its share to the
/// application's other instances at once.
///
/// On a `TestBroker` the same steps always give the same results.
pub struct Instance {
    plan: Arc<Plan>,
    broker: Broker,
    seat: Seat,
    tasks: Vec<Task>,
    /// Whether it may hold partitions that it has no task for.
    is_stale: bool,
    budget: usize,
    /// The count of commits when its last pass began.
    commits_seen: u64,
    totals: Totals,
}

impl Instance {
    pub(in crate::streams) fn new(plan: Arc<Plan>, broker: &Broker) -> Result<Self> {
        prepare(&plan, broker)?;
        Ok(Self {
            seat: Seat::take(&plan, broker)?,
            plan,
            broker: broker.clone(),
            tasks: Vec::new(),
            is_stale: true,
            budget: MAX_BUDGET,
            commits_seen: 0,
            totals: Totals::default(),
        })
    }

    /// Does one transaction's work, waiting up to `timeout` for some, and says whether there was
    /// any: records, timers, or a rebalance.
    ///
    /// # Errors
    ///
    /// [`Processing`](Error::Processing) and [`Timer`](Error::Timer) if the topology's code fails,
    /// [`Deleted`](Error::Deleted) if input is gone before it is processed,
    /// [`InvalidTopology`](Error::InvalidTopology) if its topics do not fit, and the broker's.
    /// Nothing is lost: another step starts again from the last commit.
    pub fn step(&mut self, timeout: Duration) -> Result<bool> {
        let has_worked = self.work()?;
        if has_worked || timeout.is_zero() {
            return Ok(has_worked);
        }
        self.wait(timeout)?;
        self.work()
    }

    /// Steps until there is nothing left that it can do, and never waits.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn run_until_idle(&mut self) -> Result<()> {
        Self::run_all_until_idle(std::slice::from_mut(self))
    }

    /// Steps these instances in turn until none has anything left to do.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn run_all_until_idle(instances: &mut [Self]) -> Result<()> {
        let mut has_worked = true;
        while std::mem::take(&mut has_worked) {
            for instance in &mut *instances {
                has_worked |= instance.work()?;
            }
        }
        Ok(())
    }

    /// What it has done so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The partitions that it holds, those of repartition topics included.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.seat.consumer.assignment()
    }

    /// Its id in the group, while it is a member.
    pub fn member_id(&self) -> Option<String> {
        self.seat.consumer.member_id()
    }

    /// A handle that ends a wait.
    pub(super) fn wakeup_handle(&self) -> WakeupHandle {
        self.seat.consumer.wakeup_handle()
    }

    pub(super) fn work(&mut self) -> Result<bool> {
        let moved = self.seat.follow_group()?;
        if let Some(moved) = &moved {
            let stays = |task: &Task| {
                task.inputs
                    .iter()
                    .all(|one| !moved.contains(&one.partition))
            };
            self.tasks.retain(stays);
            self.is_stale = true;
        }
        let (mut done, mut outcome) = self.pass(self.budget);
        if let Err(Error::Processing { .. } | Error::Timer { .. } | Error::Corrupt { .. }) = outcome
            && done > 0
        {
            // All that came before the failure is done again, and this time committed.
            match self.pass(done) {
                (_, Ok(()) | Err(Error::Fenced { .. })) => {}
                earlier => (done, outcome) = earlier,
            }
        }
        match outcome {
            Ok(()) => self.budget = MAX_BUDGET.min(2 * self.budget),
            // The next poll brings the news.
            Err(Error::Fenced { .. }) => return Ok(true),
            // Input was deleted under the pass, which the next one sorts out.
            Err(Error::OffsetOutOfRange {
                offset, available, ..
            }) if offset < available.start => return Ok(true),
            Err(Error::TooLarge { .. } | Error::Full { .. }) if done > 1 => self.budget = done / 2,
            Err(error) => return Err(error),
        }
        Ok(moved.is_some() || done > 0)
    }

    /// Returns how many records and timers were dealt with, before the failure if there was one.
    fn pass(&mut self, budget: usize) -> (usize, Result<()>) {
        if self.is_stale
            && let Err(error) = self.open_tasks()
        {
            return (0, Err(error));
        }
        // Taken out, so that they stay dropped after an error or a panic.
        let mut tasks = std::mem::take(&mut self.tasks);
        self.is_stale = true;
        self.commits_seen = commits::count();
        let mut pass = Pass::new(&self.plan, &self.broker, budget);
        let (ran, done) = (pass.run(&mut tasks), pass.done);
        let committed = ran.and_then(|()| pass.commit(&mut tasks, &self.seat.consumer));
        let outcome = committed.map(|totals| {
            self.totals += totals;
            (self.tasks, self.is_stale) = (tasks, false);
        });
        (done, outcome)
    }

    /// Opens each task of which it holds every partition.
    fn open_tasks(&mut self) -> Result<()> {
        let (plan, held) = (&*self.plan, self.assignment());
        // Topics may have grown, or gone.
        prepare(plan, &self.broker)?;
        let open = BTreeSet::from_iter(self.tasks.iter().map(|task| (task.group, task.partition)));
        for (index, group) in plan.groups.iter().enumerate() {
            let leader = &plan.sources[group.sources[0]].topic;
            for lead in held.iter().filter(|one| one.topic() == leader) {
                let number = lead.partition();
                let is_held = |&id: &usize| {
                    let partition = TopicPartition::new(&plan.sources[id].topic, number);
                    held.binary_search(&partition).is_ok()
                };
                if !open.contains(&(index, number)) && group.sources.iter().all(is_held) {
                    self.tasks
                        .push(Task::open(plan, &self.broker, index, number)?);
                }
            }
        }
        self.tasks.sort_by_key(|task| (task.group, task.partition));
        Ok(())
    }

    /// Waits for a record, a timer on the clock, a commit upstream, a rebalance or a wake-up.
    pub(super) fn wait(&mut self, mut timeout: Duration) -> Result<()> {
        for task in &self.tasks {
            let stores = task.stores.iter().zip(&self.plan.stores);
            let alarms = stores.filter(|(_, planned)| planned.kind == StoreKind::Alarms);
            for deadline in alarms.filter_map(|(store, _)| Some(store.as_ref()?.next_deadline())) {
                let millis = deadline.saturating_sub(self.broker.now()).max(0);
                timeout = timeout.min(Duration::from_millis(millis.unsigned_abs()));
            }
        }
        let _watch = match self.tasks.iter().any(|task| task.is_blocked) {
            true => match Watch::since(self.commits_seen, self.wakeup_handle()) {
                None => return Ok(()),
                watch => watch,
            },
            false => None,
        };
        let ready = self.tasks.iter().filter(|task| !task.is_blocked);
        self.seat.wait(ready.flat_map(|task| &task.inputs), timeout)
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("application", &self.plan.application)
            .field("totals", &self.totals)
            .finish_non_exhaustive()
    }
}
