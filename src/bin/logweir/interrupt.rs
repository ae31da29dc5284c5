//! Ctrl-C and its like, for the commands that have something to finish first.

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};

pub const EXIT_CODE: u8 = 130;

/// A command that is stuck, as on a pipe that nobody reads, is ended after this long. That is as
/// safe as a crash.
const GRACE: Duration = Duration::from_secs(5);

pub struct Interrupt {
    /// Disconnects at the signal.
    pub signal: Receiver<()>,
}

impl Interrupt {
    /// Call it once.
    pub fn catch() -> Result<Self> {
        let (sender, signal) = crossbeam_channel::bounded(0);
        let mut sender = Some(sender);
        ctrlc::set_handler(move || {
            drop(sender.take());
            thread::sleep(GRACE);
            process::exit(EXIT_CODE.into());
        })?;
        Ok(Self { signal })
    }

    pub fn has_come(&self) -> bool {
        self.comes_within(Duration::ZERO)
    }

    pub fn comes_within(&self, timeout: Duration) -> bool {
        self.signal.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}
