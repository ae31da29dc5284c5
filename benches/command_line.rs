//! The `logweir` command through pipes, and the connectors and Kafka's files through the library.
//!
//! `cargo bench --features cli --bench command_line [CASE]`. The cases are `lines`, `keyed`,
//! `jsonl`, `csv`, `connect` and `kafka`; `large` sends 5 GB, and runs only by name.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use logweir::connect::{Connector, FileSink, FileSource, ReadFormat, WriteFormat};
use logweir::{BoxError, Broker, TopicConfig, kafka};

type Outcome<T = ()> = Result<T, BoxError>;

const BLOCK_ROWS: u64 = 10_000;

struct Case {
    name: &'static str,
    rows: u64,
    header: &'static str,
    /// `#` stands for a row's number, and `*` for what fills it up to 100 bytes.
    row: &'static str,
    produce: &'static str,
    consume: &'static str,
}

const LINES: Case = Case {
    name: "lines",
    rows: 10_000_000,
    header: "",
    row: "#*",
    produce: "",
    consume: "",
};
const CASES: [Case; 5] = [
    LINES,
    Case {
        name: "keyed",
        row: "#:*",
        produce: "--key-separator :",
        consume: "--group g --key-separator :",
        ..LINES
    },
    Case {
        name: "jsonl",
        rows: 3_000_000,
        row: r##"{"id":#,"kind":"view","cents":1250,"note":"*"}"##,
        produce: "--format jsonl --key-field id",
        consume: "--format jsonl",
        ..LINES
    },
    Case {
        name: "csv",
        rows: 3_000_000,
        header: "id,kind,cents,note\n",
        row: "#,view,1250,*",
        produce: "--format csv --key-field id",
        consume: "--format csv",
    },
    Case {
        name: "large",
        rows: 50_000_000,
        ..LINES
    },
];

fn main() -> Outcome {
    let wanted = env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let runs = |name: &str| wanted.as_ref().map_or(name != "large", |it| it == name);
    for case in CASES.iter().filter(|case| runs(case.name)) {
        through_pipes(case, tempfile::tempdir()?.path())?;
    }
    for name in ["connect", "kafka"].into_iter().filter(|name| runs(name)) {
        through_files(name == "kafka", tempfile::tempdir()?.path())?;
    }
    Ok(())
}

fn block(row: &str) -> String {
    let line = |number: u64| {
        let row = row.replace('#', &number.to_string());
        row.replace('*', &"x".repeat(101 - row.len())) + "\n"
    };
    (0..BLOCK_ROWS).map(line).collect()
}

fn start(dir: &Path, args: &str) -> Outcome<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_logweir"));
    command
        .args(args.split_whitespace())
        .args(["--topic", "t", "--dir"])
        .arg(dir);
    Ok(command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?)
}

/// Where the system tells it.
fn peak_memory(child: &Child) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(format!(", peak memory {}", peak.trim()))
}

fn report(step: &str, rows: u64, started: Instant, memory: Option<String>) {
    let rate = rows as f64 / started.elapsed().as_secs_f64() / 1e6;
    println!(
        "{step:16} {rate:6.2} million rows/s{}",
        memory.unwrap_or_default()
    );
}

fn through_pipes(case: &Case, dir: &Path) -> Outcome {
    let partitions = if case.name == "keyed" { 8 } else { 1 };
    Broker::open(dir)?.create_topic("t", TopicConfig::new(partitions))?;

    let (block, started) = (block(case.row), Instant::now());
    let mut child = start(dir, &format!("produce {}", case.produce))?;
    let input = child.stdin.as_mut().ok_or("no pipe")?;
    input.write_all(case.header.as_bytes())?;
    for _ in 0..case.rows / BLOCK_ROWS {
        input.write_all(block.as_bytes())?;
    }
    let memory = peak_memory(&child);
    assert!(child.wait()?.success());
    report(
        &format!("{} produce", case.name),
        case.rows,
        started,
        memory,
    );

    let started = Instant::now();
    let mut child = start(
        dir,
        &format!("consume --from-beginning --exit-at-end {}", case.consume),
    )?;
    let mut output = child.stdout.take().ok_or("no pipe")?;
    let (mut buffer, mut lines, mut memory) = (vec![0; 1 << 20], 0, None);
    while let length @ 1.. = output.read(&mut buffer)? {
        lines += memchr::memchr_iter(b'\n', &buffer[..length]).count() as u64;
        if memory.is_none() && lines + BLOCK_ROWS >= case.rows {
            memory = peak_memory(&child);
        }
    }
    assert!(child.wait()?.success());
    assert_eq!(lines, case.rows + case.header.lines().count() as u64);
    report(
        &format!("{} consume", case.name),
        case.rows,
        started,
        memory,
    );
    Ok(())
}

fn through_files(with_kafka: bool, dir: &Path) -> Outcome {
    const ROWS: u64 = 3_000_000;
    let broker = Broker::open(dir.join("data"))?;
    broker.create_topic("t", TopicConfig::new(1))?;
    let mut file = fs::File::create(dir.join("in"))?;
    file.write_all(block("#*").repeat((ROWS / BLOCK_ROWS) as usize).as_bytes())?;
    file.sync_all()?;

    let started = Instant::now();
    let source = FileSource::new(dir.join("in"), "t", ReadFormat::lines());
    let rows = Connector::new(&broker, "in")
        .source(source)?
        .wait()?
        .records;
    if !with_kafka {
        report("file source", rows, started, None);
        let (sink, started) = (
            FileSink::new(dir.join("out"), WriteFormat::lines()),
            Instant::now(),
        );
        let rows = Connector::new(&broker, "out")
            .sink(["t"], sink)?
            .finish()?
            .records;
        report("file sink", rows, started, None);
        return Ok(());
    }
    let started = Instant::now();
    let exported = kafka::export(&broker, "t", dir, kafka::Codec::None, |_| {})?;
    report("export", exported.records, started, None);
    let started = Instant::now();
    let imported = kafka::import(&broker, "copy", &exported.folders, |_| {})?;
    report("import", imported.partitions[0].records, started, None);
    Ok(())
}
