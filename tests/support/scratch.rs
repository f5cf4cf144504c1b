//! A folder of one test's own, and the commands that run in it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use super::{Map, program_folder, search_path};

/// Starts out holding `ldmark.h` and `beacon.h`. Removed when the test passes, and kept for a look when it fails.
pub struct Scratch {
    root: PathBuf,
}

impl Scratch {
    pub fn new(name: &str) -> Self {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
        let scratch = Self { root };
        fs::create_dir_all(scratch.temporary_folder()).unwrap();
        scratch.write("beacon.h", include_str!("beacon.h"));
        scratch.run("ldmark header >ldmark.h");
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join("work").join(name)
    }

    /// The `TMPDIR` of every command, so that a test can look for litter.
    pub fn temporary_folder(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Writes an executable shell script.
    pub fn write_script(&self, name: &str, body: &str) {
        // A file that this process had open for writing can be "busy" in a child that another thread is starting.
        self.write(format!("{name}.draft"), format!("#!/bin/sh\n{body}\n"));
        self.run(format!("install '{name}.draft' '{name}' && rm '{name}.draft'"));
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(name);
        match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) => panic!("{}: {error}", path.display()),
        }
    }

    #[track_caller]
    pub fn read_text(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&self.read(name)).into_owned()
    }

    pub fn exists(&self, name: impl AsRef<Path>) -> bool {
        self.path(name).exists()
    }

    pub fn remove(&self, name: impl AsRef<Path>) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Every file here. Those in the temporary folder start with `../tmp`.
    pub fn files(&self) -> BTreeSet<String> {
        let mut files = BTreeSet::new();
        let mut folders = vec![PathBuf::new(), PathBuf::from("../tmp")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.path(&folder)).unwrap().map(Result::unwrap) {
                let name = folder.join(entry.file_name());
                files.insert(name.to_string_lossy().into_owned());
                if entry.file_type().unwrap().is_dir() {
                    folders.push(name);
                }
            }
        }
        files
    }

    /// A command that runs here, with the programs under test first on `PATH` and none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = std::env::join_paths([program_folder()].into_iter().chain(search_path()));
        let mut command = Command::new(program);
        for (key, _) in std::env::vars_os() {
            let prefixes = ["LDMARK_", "CARGO_TARGET_", "RUSTFLAGS", "MAKEFLAGS", "LD_LIBRARY_PATH"];
            if prefixes.iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
                command.env_remove(key);
            }
        }
        command
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env("PATH", path.unwrap())
            .env("LC_ALL", "C")
            .env("TMPDIR", self.temporary_folder())
            .env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache-home"))
            .env("XDG_DATA_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("data-home"));
        command
    }

    /// Runs a line of shell, which may fail.
    pub fn attempt(&self, line: impl AsRef<str>) -> Outcome {
        let line = line.as_ref();
        let output = self.command("sh").args(["-c", line]).output().expect("sh starts");
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Outcome { line: line.into(), status: output.status, stdout, stderr }
    }

    /// Runs a line of shell, which must succeed.
    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> Outcome {
        let outcome = self.attempt(line);
        assert!(outcome.status.success(), "{outcome}");
        outcome
    }

    /// The map of a linked file or sidecar, as `ldmark show` gives it.
    #[track_caller]
    pub fn map(&self, file: &str) -> Map {
        Map::parse(&self.run(format!("ldmark show '{file}' --json")).stdout)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the test's files are in {}", self.path("").display());
        } else {
            fs::remove_dir_all(&self.root).unwrap();
        }
    }
}

/// How a command ended.
pub struct Outcome {
    pub line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts an orderly failure, with a message that holds each of `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert!(matches!(self.status.code(), Some(1..=127)) && !self.stderr.contains("panicked"), "{self}");
        for word in words {
            assert!(self.stderr.contains(word), "the message does not say {word:?}: {self}");
        }
    }

    /// Standard error without ldmark's own lines.
    pub fn foreign_stderr(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| !line.starts_with("ldmark:")).collect()
    }

    pub fn warns(&self) -> bool {
        self.stderr.contains("ldmark: warning")
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}` ended with {}\n{:.3000}{:.3000}", self.line, self.status, self.stdout, self.stderr)
    }
}
