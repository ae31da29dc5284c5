//! Reads a text file, and follows it as it grows and is rotated. Bytes count only if the file still
//! holds what was read before them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mark::{Mark, inode};
use super::rotation::{Generations, open_if_there};
use crate::connect::{Bookmark, Decoder, Flow, Outbox, ReadFormat, Source};
use crate::error::At;
use crate::{BoxError, Error, Result};

const STEP_BYTES: u64 = 1 << 20;

/// Sends a file's rows to a topic, each exactly once.
#[derive(Debug)]
pub struct FileSource {
    path: PathBuf,
    topic: String,
    format: ReadFormat,
    follows: bool,
    reading: Option<Reading>,
    position: FileSourcePosition,
    /// Held back for one poll, so that the rows before it are committed.
    failure: Option<Error>,
    chunk: Vec<u8>,
}

/// Which file a [`FileSource`] is in, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSourcePosition {
    mark: Option<Mark>,
    bookmark: Bookmark,
}

#[derive(Debug)]
struct Reading {
    file: File,
    /// All that the decoder has been fed.
    fed: Mark,
    decoder: Decoder,
}

impl FileSource {
    /// Reads the file to its end. Started again, it reads what has been added since.
    pub fn new(path: impl AsRef<Path>, topic: &str, format: ReadFormat) -> Self {
        Self {
            path: path.as_ref().into(),
            topic: topic.into(),
            format,
            follows: false,
            reading: None,
            position: FileSourcePosition::default(),
            failure: None,
            chunk: Vec::new(),
        }
    }

    /// Goes on as `tail -F` does: it waits for the file, for more rows, and for the rest of a
    /// half-written one. When the file is rotated it finishes the old one first, also after a
    /// restart, if that lies in the same folder under a name such as `app.log.1` or
    /// `app-2027-01-02.log`.
    pub fn follow(mut self, on: bool) -> Self {
        self.follows = on;
        self
    }

    fn start(&mut self, file: File, bookmark: Bookmark) -> Result<()> {
        let fed = Mark::of(&file, bookmark.bytes()).at(&self.path)?;
        let decoder = Decoder::resume(
            &self.path,
            &self.topic,
            self.format.clone(),
            bookmark.clone(),
        )?;
        self.reading = Some(Reading { file, fed, decoder });
        self.position = FileSourcePosition {
            mark: Some(fed),
            bookmark,
        };
        Ok(())
    }

    /// Finds the file that the position is in.
    fn locate(&mut self) -> Result<()> {
        let (path, bookmark) = (&self.path, self.position.bookmark.clone());
        if !self.follows {
            let file = File::open(path).at(path)?;
            if !self
                .position
                .mark
                .map_or(Ok(true), |mark| mark.fits(&file))
                .at(path)?
            {
                let reason = format!(
                    "it has changed within the {} lines that this connector has read; \
                     give the connector a new name to read it from the start",
                    bookmark.lines()
                );
                return Err(Error::unusable(path, reason));
            }
            return self.start(file, bookmark);
        }
        let next = match &self.position.mark {
            None => open_if_there(path).at(path)?,
            Some(mark) => {
                let all = Generations::of(path).at(path)?;
                if let Some((_, file)) = all.find(mark).at(path)? {
                    return self.start(file, bookmark);
                }
                all.first_from(all.after(mark)).at(path)?
            }
        };
        let Some(file) = next else {
            return Ok(());
        };
        if bookmark.bytes() > 0 {
            tracing::warn!(
                ?path,
                "the file that was being read is gone; going on with the next"
            );
        }
        self.start(file, Bookmark::default())
    }

    fn step(&mut self, outbox: &mut Outbox) -> Result<Flow> {
        if self.reading.is_none() {
            self.locate()?;
        }
        let Some(mut reading) = self.reading.take() else {
            return Ok(Flow::Idle);
        };
        if !reading.read(&mut self.chunk).at(&self.path)? {
            return Ok(Flow::More);
        }
        let (mut flow, mut successor) = (Flow::More, None);
        if self.chunk.is_empty() && !self.follows {
            flow = Flow::Ended;
        } else if self.chunk.is_empty() {
            match reading.fate(&self.path).at(&self.path)? {
                Fate::Current => flow = Flow::Idle,
                Fate::Rewritten => return Ok(Flow::More),
                // The old file's writer may have added to it before moving on.
                Fate::Succeeded(_) if !reading.read(&mut self.chunk).at(&self.path)? => {
                    return Ok(Flow::More);
                }
                Fate::Succeeded(next) => successor = self.chunk.is_empty().then_some(next),
            }
        }
        if flow == Flow::Ended || successor.is_some() {
            reading.decoder.end();
        }
        self.failure = reading.decoder.decode(|record| outbox.send(record)).err();

        let bookmark = reading.decoder.bookmark();
        if bookmark != self.position.bookmark {
            let mark = Some(Mark::of(&reading.file, bookmark.bytes()).at(&self.path)?);
            if !reading.fed.fits(&reading.file).at(&self.path)? {
                return Err(io::Error::other("it was cut short while being read")).at(&self.path);
            }
            self.position = FileSourcePosition { mark, bookmark };
        }
        match (successor, &self.failure) {
            (_, Some(_)) => flow = Flow::More,
            (Some(next), None) => self.start(next, Bookmark::default())?,
            (None, None) => self.reading = Some(reading),
        }
        Ok(flow)
    }
}

/// What has become of a file that has been read to its end.
enum Fate {
    /// More may yet be written to it.
    Current,
    /// Another file with the same start has taken its name, as when an editor saves.
    Rewritten,
    /// It was rotated, and writing has gone on in this one.
    Succeeded(File),
}

impl Reading {
    /// Feeds the decoder the next chunk. False if the file no longer holds what came before it.
    fn read(&mut self, chunk: &mut Vec<u8>) -> io::Result<bool> {
        chunk.clear();
        self.file.seek(SeekFrom::Start(self.fed.length))?;
        (&self.file).take(STEP_BYTES).read_to_end(chunk)?;
        let fed = Mark::of(&self.file, self.fed.length + chunk.len() as u64)?;
        let is_intact = self.fed.fits(&self.file)?;
        if is_intact {
            self.fed = fed;
            self.decoder.feed(chunk);
        }
        Ok(is_intact)
    }

    fn fate(&self, path: &Path) -> io::Result<Fate> {
        let is_this = |file: &File| Ok::<_, io::Error>(inode(&file.metadata()?) == self.fed.inode);
        if let Some(file) = open_if_there(path)?
            && is_this(&file)?
            && file.metadata()?.len() == self.file.metadata()?.len()
            && self.fed.fits(&file)?
        {
            return Ok(Fate::Current);
        }
        let all = Generations::of(path)?;
        let next = match all.find(&self.fed)? {
            Some((_, file)) if !is_this(&file)? => return Ok(Fate::Rewritten),
            Some((index, _)) => index + 1,
            None => all.after(&self.fed),
        };
        Ok(all.first_from(next)?.map_or(Fate::Current, Fate::Succeeded))
    }
}

impl Source for FileSource {
    type Position = FileSourcePosition;

    fn open(&mut self, position: Option<Self::Position>) -> Result<(), BoxError> {
        self.path = std::path::absolute(&self.path).at(&self.path)?;
        self.position = position.unwrap_or_default();
        (self.reading, self.failure) = (None, None);
        Ok(())
    }

    fn poll(&mut self, outbox: &mut Outbox) -> Result<Flow, BoxError> {
        match self.failure.take() {
            Some(error) => Err(error.into()),
            None => Ok(self.step(outbox)?),
        }
    }

    fn position(&self) -> Self::Position {
        self.position.clone()
    }
}
