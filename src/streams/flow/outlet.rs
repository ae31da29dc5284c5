//! The output of one operator, which any number of others take in.

use std::sync::{Arc, OnceLock};

use super::{Context, Outcome};

/// A decoded record on its way through the operators.
#[derive(Clone)]
pub(in crate::streams) struct Event<K, V> {
    pub key: Option<K>,
    pub value: V,
    pub timestamp: i64,
}

impl<K, V> Event<K, V> {
    #[inline]
    pub fn new(key: Option<K>, value: V, timestamp: i64) -> Self {
        Self {
            key,
            value,
            timestamp,
        }
    }
}

/// A list that only grows, so running it takes no lock. Clones share it.
pub(in crate::streams) struct Outlet<K, V>(Arc<Links<K, V>>);

struct Links<K, V> {
    first: OnceLock<Box<Link<K, V>>>,
    /// Set before there is a second link. Only streams that fork need their values cloned.
    copy: OnceLock<Copier<Event<K, V>>>,
}

struct Link<K, V> {
    operator: Box<Operator<K, V>>,
    next: OnceLock<Box<Self>>,
}

type Copier<T> = fn(&T) -> T;
type Operator<K, V> = dyn Fn(&mut Context<'_>, Event<K, V>) -> Outcome + Send + Sync;

impl<K, V> Outlet<K, V> {
    pub fn new() -> Self {
        let (first, copy) = Default::default();
        Self(Arc::new(Links { first, copy }))
    }

    /// A handle through which one more operator may be connected.
    pub fn fork(&self) -> Self
    where
        K: Clone,
        V: Clone,
    {
        self.0.copy.get_or_init(|| Event::clone);
        self.clone()
    }

    pub fn connect(
        &self,
        operator: impl Fn(&mut Context<'_>, Event<K, V>) -> Outcome + Send + Sync + 'static,
    ) {
        let mut end = &self.0.first;
        while let Some(link) = end.get() {
            end = &link.next;
        }
        let (operator, next) = (Box::new(operator), OnceLock::new());
        end.get_or_init(|| Box::new(Link { operator, next }));
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        self.0.first.get().is_some()
    }

    #[inline]
    pub fn emit(&self, cx: &mut Context<'_>, event: Event<K, V>) -> Outcome {
        let Some(mut link) = self.0.first.get() else {
            return Ok(());
        };
        while let Some(next) = link.next.get()
            && let Some(copy) = self.0.copy.get()
        {
            (link.operator)(cx, copy(&event))?;
            link = next;
        }
        (link.operator)(cx, event)
    }
}

impl<K, V> Clone for Outlet<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
