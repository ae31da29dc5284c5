//! The flags of `logweir produce`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use logweir::connect::ReadFormat;

use crate::commands::parse_separator;

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    #[arg(long)]
    pub topic: String,
    /// The file to read [default: standard input]
    pub file: Option<PathBuf>,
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
    pub partition: Option<u32>,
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
    pub fn read_format(&self) -> ReadFormat {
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
