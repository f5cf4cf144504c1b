//! Link options: `--ldmark-KEY[=VALUE]` among the linker's arguments, or `LDMARK_KEY` in the environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::analyze::Selector;
use crate::map::{Document, Format, Tables};
use crate::scan::{Globs, Import, Wanted};

pub const PREFIX: &str = "--ldmark-";

pub struct Key {
    pub name: &'static str,
    /// What its value looks like; absent for a switch.
    pub value: Option<&'static str>,
    pub help: &'static str,
}

#[rustfmt::skip]
pub const KEYS: [Key; 12] = [
    Key { name: "linker", value: Some("PATH"), help: "The real linker [default: the compiler driver's]" },
    Key { name: "label", value: Some("GLOBS"), help: "Symbols that count as marks [default: __ldmark_*]" },
    Key { name: "emit", value: Some("TABLES"), help: "Tables besides marks: calls, blocks, fixups" },
    Key { name: "select", value: Some("KIND[:GLOB]"), help: "Mark every load, store, call, return or branch" },
    Key { name: "import", value: Some("SOURCES"), help: "pcsections:SECTION[:SCHEMA], usdt, patchable" },
    Key { name: "map", value: Some("PATH"), help: "The sidecar, or `none` [default: OUTPUT.ldmark.json]" },
    Key { name: "format", value: Some("FORMAT"), help: "json (the default) or binary" },
    Key { name: "embed", value: None, help: "Add a table of the right size to the output" },
    Key { name: "require", value: Some("GLOBS"), help: "Fail unless each matches a live mark" },
    Key { name: "strict", value: None, help: "Fail on an unresolved mark or uncovered code" },
    Key { name: "only", value: Some("GLOBS"), help: "Act on these outputs, and pass other links through" },
    Key { name: "verbose", value: None, help: "Say which linker ran, on what evidence, and where the time went" },
];

impl Key {
    pub fn variable(&self) -> String {
        format!("LDMARK_{}", self.name.to_uppercase())
    }
}

#[derive(Default)]
pub enum Sidecar {
    #[default]
    Beside,
    At(PathBuf),
    None,
}

#[derive(Default)]
pub struct Options {
    pub linker: Option<OsString>,
    pub wanted: Wanted,
    pub tables: Tables,
    pub selectors: Vec<Selector>,
    pub sidecar: Sidecar,
    pub format: Format,
    pub embed: bool,
    pub strict: bool,
    pub verbose: bool,
    required: Vec<(String, Globs)>,
    only: Globs,
}

impl Options {
    /// Reads the options, and removes ours from `words`. An argument wins over the environment.
    pub fn take_from(words: &mut Vec<OsString>) -> Result<Options> {
        let mut given: [Vec<OsString>; KEYS.len()] = Default::default();
        let mut rest = std::mem::take(words).into_iter().peekable();
        while let Some(word) = rest.next() {
            let Some(option) = word.as_bytes().strip_prefix(PREFIX.as_bytes()) else {
                words.push(word);
                continue;
            };
            let (index, value) = split(option)?;
            given[index].push(value);
            // `-Wl,--ldmark-emit=calls,blocks` reaches us as two words.
            let continues = |next: &OsString| {
                next.to_str().is_some_and(|next| is_list_item(KEYS[index].name, next)) && !Path::new(next).is_file()
            };
            given[index].extend(std::iter::from_fn(|| rest.next_if(continues)));
        }
        let mut options = Options::default();
        for (key, mut values) in KEYS.iter().zip(given) {
            let source = if values.is_empty() { key.variable() } else { format!("{PREFIX}{}", key.name) };
            if values.is_empty() {
                values.extend(std::env::var_os(&source).filter(|value| !value.is_empty()));
            }
            options.set(key.name, &values).context(source)?;
        }
        Ok(options)
    }

    /// A list's values add up. Of any other option's, the last counts.
    pub fn set(&mut self, key: &str, values: &[OsString]) -> Result<()> {
        let Some(last) = values.last() else { return Ok(()) };
        let list = || {
            let texts = values.iter().map(|value| value.to_str().context("the value is not UTF-8"));
            anyhow::Ok(texts.collect::<Result<Vec<_>>>()?.into_iter().flat_map(items))
        };
        match key {
            "linker" => self.linker = Some(last.clone()),
            "label" => self.wanted.labels = Globs::new(list()?)?,
            "emit" => {
                self.tables = Tables(list()?.map(table).try_fold(0, |all, table| table.map(|table| all | table.0))?)
            }
            "select" => self.selectors = list()?.map(Selector::parse).collect::<Result<_>>()?,
            "import" => self.wanted.imports = list()?.map(Import::parse).collect::<Result<_>>()?,
            "map" => self.sidecar = if last == "none" { Sidecar::None } else { Sidecar::At(last.into()) },
            "format" if last == "json" => self.format = Format::Json,
            "format" if last == "binary" => self.format = Format::Binary,
            "format" => bail!("{last:?} is not a format; write json or binary"),
            "embed" => self.embed = switch(last)?,
            "require" => {
                self.required = list()?.map(|glob| Ok((glob.to_owned(), Globs::new([glob])?))).collect::<Result<_>>()?
            }
            "strict" => self.strict = switch(last)?,
            "only" => self.only = Globs::new(list()?)?,
            "verbose" => self.verbose = switch(last)?,
            _ => bail!("unknown option {key}"),
        }
        Ok(())
    }

    /// Whether all the code has to be placed and decoded.
    pub fn analyses_code(&self) -> bool {
        self.tables.has_analysis() || !self.selectors.is_empty()
    }

    /// Whether the user counts on getting a map.
    pub fn insists(&self) -> bool {
        self.strict || self.embed || !self.required.is_empty()
    }

    pub fn applies_to(&self, output: &Path) -> bool {
        let name = output.file_name().unwrap_or_default().as_bytes();
        // Cargo links `my_app-HASH`, and the user knows it as `my-app`.
        let stem = name
            .split_last_chunk::<17>()
            .filter(|(_, hash)| hash[0] == b'-' && hash[1..].iter().all(u8::is_ascii_hexdigit))
            .map_or(name, |split| split.0);
        let dashed: Vec<u8> =
            stem.iter().map(|byte| if *byte == b'_' && stem != name { b'-' } else { *byte }).collect();
        self.only.is_empty()
            || [output.as_os_str().as_bytes(), name, stem, &dashed].iter().any(|name| self.only.matches(name))
    }

    pub fn check_required(&self, map: &Document) -> Result<()> {
        let is_met = |globs: &Globs| map.live_marks().iter().any(|mark| globs.matches(map.bytes(mark.name)));
        let unmet: Vec<&str> =
            self.required.iter().filter(|(_, globs)| !is_met(globs)).map(|(text, _)| text.as_str()).collect();
        ensure!(
            unmet.is_empty(),
            "no live mark matches the required {}; if other links share this option, narrow it with `only`",
            unmet.join(", ")
        );
        Ok(())
    }
}

/// The key's position in [`KEYS`], and its value.
fn split(option: &[u8]) -> Result<(usize, OsString)> {
    let (name, value) =
        memchr::memchr(b'=', option).map_or((option, None), |equals| (&option[..equals], Some(&option[equals + 1..])));
    let name = String::from_utf8_lossy(name);
    let index = KEYS.iter().position(|key| key.name == name).ok_or_else(|| {
        let nearest = KEYS
            .iter()
            .map(|key| key.name)
            .min_by_key(|key| strsim::damerau_levenshtein(key, &name))
            .unwrap_or_default();
        anyhow!("unknown option {PREFIX}{name}; did you mean {PREFIX}{nearest}?")
    })?;
    match (value.filter(|value| !value.is_empty()), KEYS[index].value) {
        (None, Some(shape)) => bail!("{PREFIX}{name} needs a value; write {PREFIX}{name}={shape}"),
        (value, _) => Ok((index, OsStr::from_bytes(value.unwrap_or(b"1")).to_owned())),
    }
}

fn is_list_item(key: &str, word: &str) -> bool {
    match key {
        "emit" => table(word).is_ok(),
        "select" => Selector::parse(word).is_ok(),
        "import" => Import::parse(word).is_ok(),
        _ => false,
    }
}

/// Splits at commas, but not at those in a glob's braces or brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        depth += i32::from("{[".contains(character)) - i32::from("}]".contains(character));
        character == ',' && depth <= 0
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty())
}

fn table(name: &str) -> Result<Tables> {
    let known = Tables::ANALYSES.iter().chain(&[(Tables::MARKS, "marks")]).find(|table| table.1 == name);
    known.map(|table| table.0).with_context(|| format!("{name:?} is not a table; write calls, blocks or fixups"))
}

fn switch(value: &OsStr) -> Result<bool> {
    match value.to_ascii_lowercase().as_bytes() {
        b"1" | b"true" | b"yes" | b"on" => Ok(true),
        b"0" | b"false" | b"no" | b"off" => Ok(false),
        _ => bail!("{value:?} is not a switch's value; write 1 or 0"),
    }
}
