//! What the connectors and the Kafka tools share about files outside the data folder.

use std::fs::File;
use std::path::Path;

use crate::error::At;
use crate::{Error, Result};

impl Error {
    pub(crate) fn unusable(path: &Path, reason: impl Into<String>) -> Self {
        let (path, reason) = (path.into(), reason.into());
        Self::Unusable { path, reason }
    }

    /// Has `blame` say where the record came from, if the fault is the record's own.
    pub(crate) fn trace_to_record(self, blame: impl FnOnce(String) -> Self) -> Self {
        match self {
            Self::InvalidRecord { .. } | Self::TooLarge { .. } => blame(self.to_string()),
            other => other,
        }
    }
}

/// Makes the folder's new names survive a power cut. Windows needs no such step.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    File::open(folder).and_then(|it| it.sync_all()).at(folder)
}
