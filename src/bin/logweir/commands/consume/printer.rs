//! Prints messages, and knows exactly which of them have left the process.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::mem;

use anyhow::Result;
use logweir::connect::{Encoder, WriteFormat};
use logweir::{Message, Messages};

use crate::terminal::escape;

pub struct Printer {
    encoder: Encoder,
    /// `None` at a terminal. The standard library's own buffer would hide a partial write.
    unbuffered: Option<File>,
    text: Vec<u8>,
    /// For each message in `text`: where it ends there, its partition and its offset.
    rows: Vec<(usize, u32, u64)>,
    /// By partition: past the last message that has been written out whole.
    written: Vec<Option<u64>>,
    /// How many more may be printed.
    pub left: u64,
}

impl Printer {
    pub fn new(format: WriteFormat, limit: Option<u64>) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::new(format),
            unbuffered: (!io::stdout().is_terminal())
                .then(standard_output)
                .transpose()?,
            text: Vec::new(),
            rows: Vec::new(),
            written: Vec::new(),
            left: limit.unwrap_or(u64::MAX),
        })
    }

    /// If one cannot be printed, those before it are.
    pub fn print(&mut self, messages: &Messages) -> Result<()> {
        self.text.clear();
        self.rows.clear();
        let allowed = usize::try_from(self.left).unwrap_or(usize::MAX);
        let encoded = (messages.iter().take(allowed)).try_for_each(|message| self.encode(message));
        self.left -= self.rows.len() as u64;

        let (length, outcome) = match &mut self.unbuffered {
            Some(file) => write_counting(file, &self.text),
            None => write_counting(&mut io::stdout(), &self.text),
        };
        for &(_, partition, offset) in self.rows.iter().take_while(|row| row.0 <= length) {
            let partition = partition as usize;
            if partition >= self.written.len() {
                self.written.resize(partition + 1, None);
            }
            self.written[partition] = Some(offset + 1);
        }
        outcome?;
        encoded
    }

    /// Each partition that has had output since the last call, and the next offset there. Output
    /// to a file is synced first, so that a power cut cannot keep a commit and lose its lines.
    pub fn take_written(&mut self) -> Result<Vec<(u32, u64)>> {
        if let Some(file) = &self.unbuffered
            && !self.written.is_empty()
            && file.metadata().is_ok_and(|metadata| metadata.is_file())
        {
            file.sync_data()?;
        }
        let written = (0..).zip(mem::take(&mut self.written));
        Ok(written
            .filter_map(|(partition, next)| Some((partition, next?)))
            .collect())
    }

    #[inline]
    fn encode(&mut self, message: Message<'_>) -> Result<()> {
        let (start, had_header) = (self.text.len(), self.encoder.header().is_some());
        self.encoder.encode(message, &mut self.text)?;
        if self.unbuffered.is_none() {
            let raw = self.text.split_off(start);
            let has_header = !had_header && self.encoder.header().is_some();
            if let Some(lines) = raw.strip_suffix(b"\n") {
                for line in lines.splitn(1 + usize::from(has_header), |&byte| byte == b'\n') {
                    writeln!(self.text, "{}", escape(line))?;
                }
            }
        }
        (self.rows).push((self.text.len(), message.partition(), message.offset()));
        Ok(())
    }
}

/// As `write_all`, and how many bytes were taken even if not all.
fn write_counting(output: &mut impl Write, bytes: &[u8]) -> (usize, io::Result<()>) {
    let mut length = 0;
    while length < bytes.len() {
        match output.write(&bytes[length..]) {
            Ok(0) => return (length, Err(ErrorKind::WriteZero.into())),
            Ok(taken) => length += taken,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return (length, Err(error)),
        }
    }
    (length, output.flush())
}

#[cfg(unix)]
fn standard_output() -> io::Result<File> {
    use std::os::fd::AsFd;
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

#[cfg(windows)]
fn standard_output() -> io::Result<File> {
    use std::os::windows::io::AsHandle;
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
}
