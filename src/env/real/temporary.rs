//! A folder that lasts only as long as its broker.

use std::io;
use std::path::Path;

pub(crate) struct TemporaryFolder(tempfile::TempDir);

impl TemporaryFolder {
    pub(crate) fn new() -> io::Result<Self> {
        tempfile::Builder::new()
            .prefix("logweir-")
            .tempdir()
            .map(Self)
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn remove(self) -> io::Result<()> {
        self.0.close()
    }
}
