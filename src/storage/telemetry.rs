//! What the engine reports through the `metrics` crate. Without that feature it costs nothing.

#[cfg(feature = "metrics")]
pub(crate) use recorded::Telemetry;
#[cfg(not(feature = "metrics"))]
pub(crate) use silent::Telemetry;

#[cfg(feature = "metrics")]
mod recorded {
    use std::path::Path;

    use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

    use crate::env::Env;

    /// Registered when the broker opens, so that reporting looks nothing up.
    pub(crate) struct Telemetry {
        records_written: Counter,
        bytes_written: Counter,
        records_read: Counter,
        sync_seconds: Histogram,
        checkpoint_seconds: Histogram,
        memory_bytes: Gauge,
    }

    impl Telemetry {
        pub(crate) fn new(dir: &Path) -> Self {
            let labels = [("dir", dir.display().to_string())];
            Self {
                records_written: counter!("logweir_records_written_total", &labels),
                bytes_written: counter!("logweir_bytes_written_total", &labels),
                records_read: counter!("logweir_records_read_total", &labels),
                sync_seconds: histogram!("logweir_sync_seconds", &labels),
                checkpoint_seconds: histogram!("logweir_checkpoint_seconds", &labels),
                memory_bytes: gauge!("logweir_memory_bytes", &labels),
            }
        }

        pub(crate) fn written(&self, records: usize, bytes: u64) {
            self.records_written.increment(records as u64);
            self.bytes_written.increment(bytes);
        }

        pub(crate) fn read(&self, records: usize) {
            self.records_read.increment(records as u64);
        }

        pub(crate) fn memory(&self, bytes: u64) {
            self.memory_bytes.set(bytes as f64);
        }

        pub(crate) fn time_sync<T>(&self, env: &dyn Env, sync: impl FnOnce() -> T) -> T {
            time(&self.sync_seconds, env, sync)
        }

        pub(crate) fn time_checkpoint<T>(
            &self,
            env: &dyn Env,
            checkpoint: impl FnOnce() -> T,
        ) -> T {
            time(&self.checkpoint_seconds, env, checkpoint)
        }
    }

    fn time<T>(histogram: &Histogram, env: &dyn Env, work: impl FnOnce() -> T) -> T {
        let start = env.monotonic();
        let result = work();
        histogram.record(env.monotonic() - start);
        result
    }
}

#[cfg(not(feature = "metrics"))]
mod silent {
    use std::path::Path;

    use crate::env::Env;

    pub(crate) struct Telemetry;

    impl Telemetry {
        pub(crate) fn new(_: &Path) -> Self {
            Self
        }

        #[inline]
        pub(crate) fn written(&self, _records: usize, _bytes: u64) {}

        #[inline]
        pub(crate) fn read(&self, _records: usize) {}

        pub(crate) fn memory(&self, _bytes: u64) {}

        pub(crate) fn time_sync<T>(&self, _: &dyn Env, sync: impl FnOnce() -> T) -> T {
            sync()
        }

        pub(crate) fn time_checkpoint<T>(&self, _: &dyn Env, checkpoint: impl FnOnce() -> T) -> T {
            checkpoint()
        }
    }
}
