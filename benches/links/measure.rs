//! Time, memory and record counts of one command, or of a bare and a wrapped link side by side.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use crate::support::{Scratch, program_folder};

/// A command that runs with no shell, whose start-up would dilute the ratio of a short link.
#[derive(Clone)]
pub struct Line(pub Vec<String>);

impl Line {
    pub fn split(text: &str) -> Self {
        Self(text.split_whitespace().map(String::from).collect())
    }

    /// The same driver command, with the linker reached through the shims.
    pub fn through_shims(&self, dir: &Scratch) -> Self {
        let shims = format!("-B{}", dir.run("ldmark shims").stdout.trim_end());
        Self(self.0.iter().cloned().chain([shims]).collect())
    }

    fn command(&self, dir: &Scratch) -> Command {
        let mut command = dir.command(&self.0[0]);
        command.args(&self.0[1..]).stdout(Stdio::null());
        command
    }

    pub fn seconds(&self, dir: &Scratch) -> f64 {
        let mut command = self.command(dir);
        let start = Instant::now();
        assert!(command.status().unwrap().success(), "{:?} failed", self.0);
        start.elapsed().as_secs_f64()
    }

    pub fn median_seconds(&self, dir: &Scratch, rounds: usize) -> f64 {
        median((0..rounds).map(|_| self.seconds(dir)))
    }

    /// Sampled, because the kernel's own peak for a process counts the linker that it ran.
    pub fn peak_memory(&self, dir: &Scratch) -> Memory {
        let mut child = self.command(dir).spawn().unwrap();
        let mut peak = Memory::default();
        while child.try_wait().unwrap().is_none() {
            peak.sample(&child.id().to_string());
            std::thread::sleep(Duration::from_micros(500));
        }
        peak
    }
}

#[derive(Default)]
pub struct Memory {
    pub heap_kib: u64,
    /// With the pages of mapped files.
    resident_kib: u64,
}

impl Memory {
    /// Looks at a process and its descendants, any of which may end meanwhile.
    fn sample(&mut self, pid: &str) {
        let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program.starts_with(program_folder())) {
            let status = read("status");
            let field = |name| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
            self.heap_kib = self.heap_kib.max(field("RssAnon:").unwrap_or(0));
            self.resident_kib = self.resident_kib.max(field("VmHWM:").unwrap_or(0));
        }
        for child in read(&format!("task/{pid}/children")).split_whitespace() {
            self.sample(child);
        }
    }
}

impl std::fmt::Display for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mib = |kib| kib as f64 / 1024.0;
        write!(f, "heap {:6.1} MiB  resident {:6.1} MiB", mib(self.heap_kib), mib(self.resident_kib))
    }
}

pub struct Comparison {
    bare: f64,
    pub added: f64,
    ratio: f64,
    pub memory: Memory,
    records: String,
}

/// Both commands link `app`.
pub fn compare(dir: &Scratch, bare: &Line, wrapped: &Line, rounds: usize) -> Comparison {
    // This run also warms the page cache.
    let memory = wrapped.peak_memory(dir);
    let pairs: Vec<_> = (0..rounds).map(|_| (bare.seconds(dir), wrapped.seconds(dir))).collect();
    Comparison {
        bare: median(pairs.iter().map(|(bare, _)| *bare)),
        added: median(pairs.iter().map(|(bare, wrapped)| wrapped - bare)),
        ratio: median(pairs.iter().map(|(bare, wrapped)| wrapped / bare)),
        memory,
        records: count_records(dir),
    }
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { bare, added, ratio, memory, records } = self;
        write!(f, "{ratio:5.2}x  bare {:7.1} ms {:+8.1} ms  {memory}  {records}", bare * 1e3, added * 1e3)
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[derive(serde::Deserialize, Default)]
#[serde(default)]
struct JsonTables {
    marks: Vec<IgnoredAny>,
    calls: Vec<IgnoredAny>,
    blocks: Vec<IgnoredAny>,
    fixups: Vec<IgnoredAny>,
}

fn count_records(dir: &Scratch) -> String {
    let (sidecar, counts) = if let Ok(map) = fs::read(dir.path("app.ldmark")) {
        // docs/formats.md gives the header's directory.
        let count = |entry: usize| u32::from_le_bytes(map[96 + 16 * entry..][..4].try_into().unwrap()) as usize;
        (map.len(), [1, 3, 4, 6].map(count))
    } else if let Ok(map) = fs::read(dir.path("app.ldmark.json")) {
        let JsonTables { marks, calls, blocks, fixups } = serde_json::from_slice(&map).unwrap();
        (map.len(), [marks, calls, blocks, fixups].map(|table| table.len()))
    } else {
        return "no map".into();
    };
    let present = counts.into_iter().zip(["marks", "calls", "blocks", "fixups"]).filter(|(count, _)| *count > 0);
    let counts: Vec<_> = present.map(|(count, table)| format!("{count} {table}")).collect();
    format!("{} in {:.1} MB", counts.join(", "), sidecar as f64 / 1e6)
}
