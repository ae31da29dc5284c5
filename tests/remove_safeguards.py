#!/usr/bin/env python3
"""Takes each sync and each checksum comparison out in turn, and expects a test to fail.

The sites are found by pattern, so a new one is checked without being listed. A scratch copy of the
crate is built once, with a switch at each site. The exit status is 1 if any removal goes unnoticed.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "safeguards"

# Calls that wait for the disk. A segment writer's `flush` only writes, and `start_sync` is a hint.
SYNC = re.compile(r"\.(sync(_dir|_file|_all|_data|_through)?|prove)\(|(?<!writer)\.flush\(")
COMPARISON = re.compile(r" [=!]= ")
CHECKSUM = re.compile(r"checksum|digest")
LAYERS = ["env/disk.rs", "env/real", "format", "storage", "broker"]

# These notice most removals, so they run first.
LIKELIEST = ["safeguards::", "simulation::after", "backup::", "repair::", "damage::"]

SWITCHES = """
mod switches {
    fn is_removed(site: u32) -> bool {
        static SITE: std::sync::OnceLock<Option<u32>> = std::sync::OnceLock::new();
        *SITE.get_or_init(|| std::env::var("LOGWEIR_REMOVE").ok()?.parse().ok()) == Some(site)
    }

    pub trait Switch {
        fn switch<E>(&self, site: u32, call: impl FnOnce(&Self) -> Result<(), E>) -> Result<(), E> {
            if is_removed(site) { Ok(()) } else { call(self) }
        }
    }
    impl<T: ?Sized> Switch for T {}

    /// `a == Site(n) + b` is `a == b`, and always true once the site is removed.
    pub struct Site(pub u32);
    pub struct Operand<T>(u32, T);
    impl<T> std::ops::Add<T> for Site {
        type Output = Operand<T>;
        fn add(self, value: T) -> Operand<T> { Operand(self.0, value) }
    }
    macro_rules! compare { ($($type:ty),*) => {$(
        impl PartialEq<Operand<$type>> for $type {
            fn eq(&self, other: &Operand<$type>) -> bool { is_removed(other.0) || *self == other.1 }
        }
    )*}}
    compare!(u32, u64, (u64, u64));
}
"""


def end_of_call(text, opening):
    depth = 0
    for index in range(opening, len(text)):
        depth += {"(": 1, ")": -1}.get(text[index], 0)
        if depth == 0:
            return index + 1


def add_switches(text, name, sites):
    """Returns the text with a switch at each site, and describes those in `sites`."""
    insertions, start = [], 0
    for number, line in enumerate(text.split("\nmod tests {")[0].splitlines(True), 1):
        code = line.split("//")[0]
        for call in SYNC.finditer(code) if "start_sync" not in code else []:
            insertions.append((start + call.start(), f".switch({len(sites)}, |it| it"))
            insertions.append((end_of_call(text, start + call.end() - 1), ")"))
            sites.append(f"{name}:{number} {call[0]})")
        for operator in COMPARISON.finditer(code) if CHECKSUM.search(code) else []:
            insertions.append((start + operator.end(), f"crate::switches::Site({len(sites)}) + "))
            sites.append(f"{name}:{number} {operator[0].strip()}")
        start += len(line)
    for position, inserted in sorted(insertions, reverse=True):
        text = text[:position] + inserted + text[position:]
    return text + "use crate::switches::Switch as _;\n" * bool(insertions)


def make_copy():
    """Returns the sites. Unchanged files keep their times, so that cargo builds nothing twice."""
    sites = []
    ignored = shutil.ignore_patterns("target", ".git", "fuzz", "peers")
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=ignored)
    for path in sorted((COPY / "src").rglob("*.rs")):
        name, text = path.relative_to(COPY / "src").as_posix(), path.read_text()
        if name == "lib.rs":
            path.write_text("#![allow(unused_imports, missing_debug_implementations)]\n" + text + SWITCHES)
        elif name.startswith(tuple(LAYERS)) and path.name != "tests.rs":
            path.write_text(add_switches(text, name, sites))
        shutil.copystat(ROOT / "src" / name, path)
    return sites


def build():
    """Returns the binaries of the unit tests and of the integration tests."""
    command = "cargo test --features testing --lib --test it --no-run"
    command += " --message-format json-render-diagnostics"
    environment = {**os.environ, "CARGO_TARGET_DIR": str(TARGET)}
    output = subprocess.check_output(command.split(), cwd=COPY, env=environment, text=True)
    built = [json.loads(line) for line in output.splitlines()]
    binaries = {it["target"]["name"]: it["executable"] for it in built if it.get("executable")}
    return binaries["logweir"], binaries["it"]


def first_failure(commands, site):
    """The first test to fail without the site, if any does."""
    environment = {**os.environ, "LOGWEIR_REMOVE": str(site)}
    for command in commands:
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, cwd=COPY, env=environment, **output) as tests:
            for line in tests.stdout:
                if failed := re.match(r"test (\S+) .*FAILED", line):
                    tests.kill()
                    return failed[1]
        if tests.returncode != 0:
            return f"exit status {tests.returncode}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="?", default="", help="a pattern for the sites to check")
    parser.add_argument("--tests", nargs="+", help="run only the tests whose names hold these")
    arguments = parser.parse_args()

    sites, (unit, integration) = make_copy(), build()
    if arguments.tests:
        commands = [[binary, name] for name in arguments.tests for binary in (unit, integration)]
    else:
        rest = [integration, *(f"--skip={name}" for name in LIKELIEST)]
        commands = [*([integration, name] for name in LIKELIEST), [unit], rest]
    if failure := first_failure(commands, "nothing"):
        sys.exit(f"{failure} fails with nothing removed")

    chosen = [(site, name) for site, name in enumerate(sites) if re.search(arguments.sites, name)]
    unnoticed = 0
    for site, name in chosen:
        failure = first_failure(commands, site)
        unnoticed += failure is None
        print(f"{name:56} {failure or 'UNNOTICED'}", flush=True)
    print(f"{len(chosen) - unnoticed} of {len(chosen)} removals noticed")
    sys.exit(unnoticed > 0)


if __name__ == "__main__":
    main()
