//! The files that log rotation leaves beside a path, in the order in which they were written.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::mark::{Mark, inode};

/// A path's rotated files, oldest first, and then the path itself.
pub(super) struct Generations {
    paths: Vec<PathBuf>,
    /// When each of the rotated ones was last written.
    times: Vec<SystemTime>,
}

impl Generations {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut rotated = Vec::new();
        for entry in fs::read_dir(path.parent().unwrap_or(path))? {
            let entry = entry?;
            if let Some(tag) = rotation_tag(&name, &entry.file_name().to_string_lossy()) {
                rotated.push((age(entry.metadata()?.modified()?, tag), entry.path()));
            }
        }
        rotated.sort();
        let (times, mut paths): (_, Vec<_>) = (rotated.into_iter())
            .map(|((time, _), path)| (time, path))
            .unzip();
        paths.push(path.into());
        Ok(Self { paths, times })
    }

    /// The place in the order, and the file, of the one that was marked.
    pub(super) fn find(&self, mark: &Mark) -> io::Result<Option<(usize, File)>> {
        let mut copy = None;
        for (index, path) in self.paths.iter().enumerate().rev() {
            let Some(file) = open_if_there(path)? else {
                continue;
            };
            if mark.fits(&file)? {
                if inode(&file.metadata()?) == mark.inode {
                    return Ok(Some((index, file)));
                }
                // Every file starts with no bytes.
                copy = copy.or((mark.length > 0).then_some((index, file)));
            }
        }
        Ok(copy)
    }

    /// The first that is not empty, from this place in the order on.
    pub(super) fn first_from(&self, index: usize) -> io::Result<Option<File>> {
        for path in self.paths.iter().skip(index) {
            if let Some(file) = open_if_there(path)?
                && file.metadata()?.len() > 0
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// For a marked file that is gone: the place of the first that was written after it.
    pub(super) fn after(&self, mark: &Mark) -> usize {
        (self.times).partition_point(|&time| Some(time) <= mark.modified)
    }
}

pub(super) fn open_if_there(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// The number or date by which `other` is a rotated `name`: `app.log.1`, `app-2027-01-02.log`.
fn rotation_tag<'a>(name: &str, other: &'a str) -> Option<&'a str> {
    const JOINERS: [char; 3] = ['.', '-', '_'];
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let before_extension = || other.strip_prefix(stem)?.strip_suffix(extension);
    let tag = (other.strip_prefix(name).or_else(before_extension))?.strip_prefix(JOINERS)?;
    let is_numeric = tag.starts_with(|c: char| c.is_ascii_digit())
        && (tag.chars()).all(|c| c.is_ascii_digit() || c == 'T' || JOINERS.contains(&c));
    is_numeric.then_some(tag)
}

/// Among files of the same time, the one with the higher count is older.
fn age(modified: SystemTime, tag: &str) -> (SystemTime, Reverse<Option<u16>>) {
    (modified, Reverse(tag.parse().ok()))
}
