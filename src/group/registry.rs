//! All groups of one broker behind one lock, and the timer that applies their timeouts.
//!
//! The timer sleeps unless a member that could be replaced is out of its poll, a static member is
//! away, or a consumer has set an alarm.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;

use super::coordinator::{Coordinator, Seat, TopicShape};
use super::mailbox::Mailbox;
use super::offsets::{Offsets, Rows};
use crate::env::Worker;
use crate::env::sync::{AtomicU64, Mutex, MutexGuard, Ordering};
use crate::error::Result;
use crate::storage::{Engine, Store, Topic, Watcher};

/// A handle to the broker's groups, which keeps the broker open.
#[derive(Clone)]
pub(crate) struct Groups {
    pub store: Store,
    pub(super) registry: Arc<Registry>,
}

pub(super) struct Registry {
    pub engine: Weak<Engine>,
    pub state: Mutex<State>,
    /// Outside the lock, since the thread that changes a topic may hold it.
    pub topic_changes: AtomicU64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum GroupKey {
    Named(Arc<str>),
    /// A consumer without a group is the only member of one that nobody else can see.
    Private(Seat),
}

impl GroupKey {
    pub(super) fn name(&self) -> Option<&Arc<str>> {
        match self {
            Self::Named(name) => Some(name),
            Self::Private(_) => None,
        }
    }
}

/// The users' topics, by name.
pub(super) type Topics = Arc<BTreeMap<String, Arc<Topic>>>;

/// A group that has members.
pub(super) struct Group {
    pub coordinator: Coordinator,
    /// As the coordinator last saw them.
    pub topics: Topics,
}

impl Group {
    pub(super) fn observe(&mut self, topics: Topics) {
        self.coordinator.observe(topics.iter().map(|(name, topic)| {
            let (id, partitions) = (topic.id().0, topic.config.partitions);
            (name.as_str(), TopicShape { id, partitions })
        }));
        self.topics = topics;
    }
}

pub(super) struct State {
    pub offsets: Offsets,
    pub groups: HashMap<GroupKey, Group>,
    /// Of every consumer, member or not.
    pub mailboxes: HashMap<Seat, Arc<Mailbox>>,
    /// The latest listing, and the count of changes that it includes.
    topics: Option<(u64, Topics)>,
    pub timer: Arc<dyn Worker>,
    serial: u64,
}

impl State {
    pub(super) fn coordinator(&self, key: &GroupKey) -> Option<&Coordinator> {
        self.groups.get(key).map(|group| &group.coordinator)
    }

    /// A number that it has not given before.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Applies a group's timeouts, and sets the timer for the next. `caller` is plainly alive.
    pub(super) fn expire(&mut self, key: &GroupKey, now: Duration, caller: Option<Seat>) {
        let busy_since = |seat| match caller == Some(seat) {
            true => Some(now),
            false => self.mailboxes.get(&seat)?.busy_since(),
        };
        if let Some(group) = self.groups.get_mut(key)
            && let Some(next) = group.coordinator.expire(now, busy_since)
        {
            self.timer.wake_at(next);
        }
    }

    /// Forgets a group whose last member has gone. Returns those who must hear of a change, which
    /// is best brought once the lock is free.
    pub(super) fn conclude(&mut self, key: &GroupKey) -> Vec<Arc<Mailbox>> {
        let Some(group) = self.groups.get_mut(key) else {
            return Vec::new();
        };
        let nudged = group.coordinator.take_nudged();
        if group.coordinator.is_empty() {
            self.groups.remove(key);
        }
        let mailbox = |seat| self.mailboxes.get(seat).cloned();
        nudged.iter().filter_map(mailbox).collect()
    }
}

impl Groups {
    pub(crate) fn new(store: Store) -> Result<Self> {
        // The timer's task owns the registry until the broker closes: retention must still find it
        // when only a producer or a queue keeps the broker open.
        let owned = Arc::new(OnceLock::<Arc<Registry>>::new());
        let (task_owned, env) = (Arc::clone(&owned), Arc::clone(&store.volume.env));
        let task = Box::new(move || task_owned.get()?.tick(env.monotonic()));
        let state = State {
            offsets: Offsets::new(),
            groups: HashMap::default(),
            mailboxes: HashMap::default(),
            topics: None,
            timer: store.spawn("groups", task)?,
            serial: 0,
        };
        let registry = Arc::clone(owned.get_or_init(|| {
            Arc::new(Registry {
                engine: Arc::downgrade(&store),
                state: Mutex::new(state),
                topic_changes: AtomicU64::new(0),
            })
        }));
        // Ahead of every mailbox, so that a consumer that hears of a change finds it counted.
        store.watch_topics(Arc::<Registry>::downgrade(&registry));
        store.add_usage(Arc::<Registry>::downgrade(&registry));
        Ok(Self { store, registry })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.registry.state.lock()
    }

    /// Runs `change` under the lock, and then tells the group's members what concerns them.
    pub(super) fn change<T>(&self, key: &GroupKey, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        let nudged = state.conclude(key);
        drop(state);
        nudged.iter().for_each(|mailbox| mailbox.bring_news());
        outcome
    }

    pub(super) fn rows<'a>(&self, state: &'a mut State) -> Result<Rows<'a>> {
        state
            .offsets
            .rows(&self.store, self.registry.topic_changes())
    }

    /// The same `Arc` for as long as no topic changes.
    pub(super) fn topics(&self, state: &mut State) -> Topics {
        let changes = self.registry.topic_changes();
        state.topics.take_if(|(listed, _)| *listed != changes);
        let (_, topics) = state.topics.get_or_insert_with(|| {
            let all = self.store.all_topics().into_iter();
            let users = all.filter(|topic| !topic.is_internal());
            let named = users.map(|topic| (topic.name().to_owned(), topic));
            (changes, Arc::new(named.collect()))
        });
        Arc::clone(topics)
    }
}

impl Registry {
    pub(super) fn topic_changes(&self) -> u64 {
        self.topic_changes.load(Ordering::SeqCst)
    }

    /// One round of the timer. Returns when the next alarm is due.
    fn tick(&self, now: Duration) -> Option<Duration> {
        let mut state = self.state.lock();
        let mut nudged = Vec::new();
        for key in Vec::from_iter(state.groups.keys().cloned()) {
            state.expire(&key, now, None);
            nudged.extend(state.conclude(&key));
        }
        let everyone = Vec::from_iter(state.mailboxes.values().cloned());
        drop(state);
        nudged.iter().for_each(|mailbox| mailbox.bring_news());
        everyone
            .iter()
            .filter_map(|mailbox| mailbox.check_alarm(now))
            .min()
    }
}

impl Watcher for Registry {
    fn wake(&self) {
        self.topic_changes.fetch_add(1, Ordering::SeqCst);
    }
}
