//! `logweir produce`. One thread reads, this one decodes, and the broker syncs behind it. What is
//! stored is always the input's first rows, and every ending says how many.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use crossbeam_channel::{Receiver, select_biased};
use indicatif::ProgressBar;
use logweir::connect::{Decoder, ReadFormat};
use logweir::{Broker, Receipt, RecordId, Transaction};
use serde_json::json;

use super::parse_separator;
use crate::Failure;
use crate::folder::Folder;
use crate::interrupt::Interrupt;
use crate::terminal::{self, Output, count};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 32;
/// A commit takes all the input that is ready, up to this much.
const COMMIT_BYTES: usize = 2 << 20;
const COMMITS_UNDER_WAY: usize = 3;
/// When input pauses for this long, the commits under way are checked.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    #[arg(long)]
    topic: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// What the input is
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// For text: what stands before the first SEPARATOR is the key
    #[arg(long, value_name = "SEPARATOR", value_parser = parse_separator)]
    key_separator: Option<String>,
    /// For jsonl and csv: this field is also the key
    #[arg(long, value_name = "NAME")]
    key_field: Option<String>,
    /// For csv [default: the comma, semicolon, tab or bar that the header uses]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_character)]
    separator: Option<char>,
    /// Pass over this many lines first, such as a title
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    skip_lines: u64,
    /// For text: store blank lines too
    #[arg(long)]
    keep_blank: bool,
    /// Send everything to this partition [default: by key, or spread evenly]
    #[arg(long)]
    partition: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Each line is a value
    #[value(alias = "lines")]
    Text,
    /// Each line is a JSON value
    Jsonl,
    /// Each row below the header becomes a JSON object
    Csv,
    /// What `consume --format jsonl` printed: keys, values, headers and timestamps
    Records,
}

fn parse_character(text: &str) -> Result<char> {
    Ok(parse_separator(text)?.parse()?)
}

impl Args {
    fn read_format(&self) -> ReadFormat {
        let mut format = match self.format {
            Format::Text => ReadFormat::lines(),
            Format::Jsonl => ReadFormat::json_lines(),
            Format::Csv => ReadFormat::csv(),
            Format::Records => ReadFormat::records(),
        };
        if let Some(separator) = &self.key_separator {
            format = format.key_separator(separator);
        }
        if let Some(name) = &self.key_field {
            format = format.key_field(name);
        }
        if let Some(separator) = self.separator {
            format = format.separator(separator);
        }
        format
            .skip_lines(self.skip_lines)
            .keep_blank(self.keep_blank)
    }
}

pub fn run(args: Args, folder: &Folder, output: Output) -> Result<()> {
    let file = args.file.as_deref().filter(|path| *path != Path::new("-"));
    let name = file.unwrap_or(Path::new("standard input"));
    let decoder = Decoder::new(name, &args.topic, args.read_format())?;
    let unreadable = |error| anyhow!("cannot read {name:?}: {error}");
    let file = file.map(File::open).transpose().map_err(unreadable)?;
    let is_typed = file.is_none() && io::stdin().is_terminal();
    let size = (file.as_ref().map(File::metadata).transpose()).map_err(unreadable)?;
    let size = size.filter(|it| it.is_file()).map(|it| it.len());

    let records = folder.write(|broker| {
        broker.offsets(&logweir::TopicPartition::new(
            &args.topic,
            args.partition.unwrap_or(0),
        ))?;
        let mut load = Load {
            broker,
            decoder,
            partition: args.partition,
            under_way: VecDeque::new(),
            stored: 0,
            bar: if is_typed {
                ProgressBar::hidden()
            } else {
                terminal::progress(size)
            },
        };
        let chunks = read_ahead(file, name.into());
        let outcome = load.all(&chunks, &Interrupt::catch()?);
        let outcome = load.settle(0).and(outcome);
        load.bar.finish_and_clear();
        match outcome {
            // Ctrl-C is how people end their typing.
            Err(error) if is_typed && error.is::<Failure>() => {}
            Err(error) => {
                terminal::note(&format!(
                    "Stopped after storing {}.",
                    count(load.stored, "record")
                ));
                return Err(error);
            }
            Ok(()) => {}
        }
        Ok(load.stored)
    })?;
    let text = format!("Stored {} in {}.", count(records, "record"), args.topic);
    output.report(&text, &json!({ "topic": args.topic, "records": records }))
}

/// The input as it arrives, and then an empty chunk.
fn read_ahead(file: Option<File>, name: PathBuf) -> Receiver<Result<Vec<u8>>> {
    let (sender, chunks) = crossbeam_channel::bounded(CHUNKS_AHEAD);
    thread::spawn(move || {
        let mut input: Box<dyn Read> = match file {
            Some(file) => Box::new(file),
            None => Box::new(io::stdin().lock()),
        };
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match input.read(&mut buffer) {
                Ok(length) => Ok(buffer[..length].to_vec()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => Err(anyhow!("cannot read {name:?}: {error}")),
            };
            let is_last = chunk.as_ref().map_or(true, Vec::is_empty);
            if sender.send(chunk).is_err() || is_last {
                return;
            }
        }
    });
    chunks
}

struct Load<'a> {
    broker: &'a Broker,
    decoder: Decoder,
    partition: Option<u32>,
    under_way: VecDeque<Receipt<Vec<RecordId>>>,
    stored: u64,
    bar: ProgressBar,
}

impl Load<'_> {
    fn all(&mut self, chunks: &Receiver<Result<Vec<u8>>>, interrupt: &Interrupt) -> Result<()> {
        loop {
            let patience = if self.under_way.is_empty() {
                Duration::MAX
            } else {
                PAUSE
            };
            select_biased! {
                recv(interrupt.signal) -> _ => return Err(Failure::Interrupted.into()),
                recv(chunks) -> first => {
                    let mut transaction = self.broker.transaction();
                    let ready = [first?].into_iter().chain(chunks.try_iter());
                    // The rows before a bad one are stored too.
                    let has_ended = self.fill(&mut transaction, ready);
                    self.under_way.push_back(transaction.commit_async()?);
                    if has_ended? {
                        return Ok(());
                    }
                    self.settle(COMMITS_UNDER_WAY)?;
                }
                default(patience) => self.settle(0)?,
            }
        }
    }

    /// Whether the input has ended.
    fn fill(
        &mut self,
        transaction: &mut Transaction,
        ready: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<bool> {
        let mut bytes = 0;
        for chunk in ready {
            let chunk = chunk?;
            match chunk.is_empty() {
                true => self.decoder.end(),
                false => self.decoder.feed(&chunk),
            }
            self.decoder.decode(|record| match self.partition {
                Some(partition) => transaction.send(record.partition(partition)),
                None => transaction.send(record),
            })?;
            self.bar.inc(chunk.len() as u64);
            bytes += chunk.len();
            if chunk.is_empty() || bytes >= COMMIT_BYTES {
                return Ok(chunk.is_empty());
            }
        }
        Ok(false)
    }

    /// Waits until at most `left` commits are under way.
    fn settle(&mut self, left: usize) -> Result<()> {
        while self.under_way.len() > left
            && let Some(receipt) = self.under_way.pop_front()
        {
            self.stored += receipt.wait()?.len() as u64;
            self.bar.set_message(count(self.stored, "record"));
        }
        Ok(())
    }
}
