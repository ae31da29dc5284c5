//! An application on threads of its own, one instance each.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::Instance;
use crate::streams::Totals;
use crate::streams::flow::guarded;
use crate::{Error, Result, WakeupHandle};

/// An application that [`Topology::start`](crate::streams::Topology::start) has started. The first
/// error stops all of its threads. So does dropping it, which waits for them.
#[must_use = "dropping it stops the application"]
pub struct Running {
    crew: Arc<Crew>,
    threads: Vec<JoinHandle<()>>,
}

struct Crew {
    is_stopping: AtomicBool,
    wakeups: Vec<WakeupHandle>,
    /// By thread.
    totals: Mutex<Vec<Totals>>,
    failure: Mutex<Option<Error>>,
}

impl Running {
    pub(in crate::streams) fn start(instances: Vec<Instance>) -> Result<Self> {
        let crew = Arc::new(Crew {
            is_stopping: AtomicBool::new(false),
            wakeups: instances.iter().map(Instance::wakeup_handle).collect(),
            totals: Mutex::new(vec![Totals::default(); instances.len()]),
            failure: Mutex::new(None),
        });
        let threads = Vec::new();
        let mut running = Self { crew, threads };
        for (index, instance) in instances.into_iter().enumerate() {
            let crew = Arc::clone(&running.crew);
            let thread = thread::Builder::new().name(format!("logweir-streams-{index}"));
            let thread = thread.spawn(move || crew.serve(index, instance));
            running.threads.push(thread.map_err(thread_failure)?);
        }
        Ok(running)
    }

    /// What all of its threads have done so far.
    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        self.crew.totals.lock().iter().for_each(|&one| sum += one);
        sum
    }

    /// Whether no error has stopped it.
    pub fn is_running(&self) -> bool {
        !self.crew.is_stopping.load(Ordering::SeqCst)
    }

    /// Lets each thread commit the transaction that it is working on, and waits for them to end.
    ///
    /// # Errors
    ///
    /// The error that stopped it earlier, if any: see [`Instance::step`].
    pub fn stop(self) -> Result<Totals> {
        self.crew.stop();
        self.wait()
    }

    /// Waits until an error stops it, or the broker is closed.
    ///
    /// # Errors
    ///
    /// That error, which is [`Closed`](Error::Closed) if the broker was closed.
    pub fn wait(mut self) -> Result<Totals> {
        self.join();
        let failure = self.crew.failure.lock().take();
        failure.map_or_else(|| Ok(self.totals()), Err)
    }

    fn join(&mut self) {
        for thread in self.threads.drain(..) {
            // The user's code may drop this handle on one of its own threads.
            if thread.thread().id() != thread::current().id() && thread.join().is_err() {
                self.crew.fail(thread_failure("a destructor panicked"));
            }
        }
    }
}

impl Crew {
    fn serve(&self, index: usize, mut instance: Instance) {
        match guarded(|| Ok(self.step_until_stopped(index, &mut instance))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(error),
            Err(panic) => self.fail(thread_failure(panic)),
        }
    }

    fn step_until_stopped(&self, index: usize, instance: &mut Instance) -> Result<()> {
        let mut is_idle = false;
        // `work` may use up the wake-up, so the flag is read between it and `wait`.
        while !self.is_stopping.load(Ordering::SeqCst) {
            if std::mem::take(&mut is_idle) {
                instance.wait(Duration::MAX)?;
            } else {
                let outcome = instance.work();
                self.totals.lock()[index] = instance.totals();
                is_idle = !outcome?;
            }
        }
        Ok(())
    }

    fn fail(&self, error: Error) {
        tracing::error!(%error, "a stream application has stopped");
        self.failure.lock().get_or_insert(error);
        self.stop();
    }

    fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.wakeups.iter().for_each(WakeupHandle::wakeup);
    }
}

fn thread_failure(cause: impl fmt::Display) -> Error {
    let reason = format!("a thread of the stream application failed: {cause}");
    Error::InvalidState { reason }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.crew.stop();
        self.join();
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running")
            .field("threads", &self.threads.len())
            .field("totals", &self.totals())
            .finish()
    }
}
