//! Link options: `--ldmark-KEY[=VALUE]` among the linker's arguments, or `LDMARK_KEY` in the environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::effects::{Setting, WATCHED};
use crate::map::embedded::Form;
use crate::map::{Document, Format, Tables};
use crate::scan::{Globs, Import, Wanted};
use crate::tables::Selector;

pub const PREFIX: &str = "--ldmark-";

pub struct Key {
    pub name: &'static str,
    /// What its value looks like; absent for a switch.
    pub value: Option<&'static str>,
    pub help: &'static str,
}

#[rustfmt::skip]
pub const KEYS: [Key; 14] = [
    Key { name: "linker", value: Some("PATH"), help: "The real linker [default: the compiler driver's]" },
    Key { name: "label", value: Some("GLOBS"), help: "Symbols that count as marks [default: __ldmark_*]" },
    Key { name: "emit", value: Some("TABLES"), help: "Tables besides marks: calls, blocks, fixups, returns" },
    Key { name: "select", value: Some("KIND[:GLOB]"), help: "Mark every load, store, call, return or branch" },
    Key { name: "import", value: Some("SOURCES"), help: "pcsections:SECTION[:SCHEMA], usdt, patchable" },
    Key { name: "map", value: Some("PATH"), help: "The sidecar, or `none` [default: OUTPUT.ldmark.json]" },
    Key { name: "format", value: Some("FORMAT"), help: "json (the default) or binary" },
    Key { name: "store", value: Some("FOLDER"), help: "Also file the map here, for queries on an installed copy" },
    Key { name: "embed", value: None, help: "Add a table of the right size to the output" },
    Key { name: "table", value: Some("FORM"), help: "The embedded table: plain (the default), full with names, or compact" },
    Key { name: "require", value: Some("GLOBS"), help: "Fail unless each matches a live mark" },
    Key { name: "strict", value: None, help: "Fail on an unresolved mark or uncovered code" },
    Key { name: "only", value: Some("GLOBS"), help: "Act on these outputs, and pass other links through" },
    Key { name: "verbose", value: None, help: "Say which linker ran, on what evidence, and where the time went" },
];

impl Key {
    pub fn variable(&self) -> String {
        format!("LDMARK_{}", self.name.to_uppercase())
    }

    /// Whether its values add up. Of any other option's, the last counts.
    pub fn is_list(&self) -> bool {
        matches!(self.name, "label" | "emit" | "select" | "import" | "require" | "only")
    }

    /// Holds a list that `ldmark run` was given. A build may set the other variable for its own ends.
    pub fn run_variable(&self) -> String {
        format!("_LDMARK_RUN_{}", self.name.to_uppercase())
    }

    /// What the environment says of this option, with the name of each variable.
    pub fn in_environment(&self) -> Vec<(String, OsString)> {
        let variables = self.is_list().then(|| self.run_variable()).into_iter().chain([self.variable()]);
        let with_values = variables.filter_map(|variable| std::env::var_os(&variable).map(|value| (variable, value)));
        with_values.filter(|(_, value)| !value.is_empty()).collect()
    }
}

#[derive(Default)]
pub enum SidecarPath {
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
    pub sidecar: SidecarPath,
    pub format: Format,
    pub store: Option<PathBuf>,
    pub embed: bool,
    pub table: Form,
    pub strict: bool,
    pub verbose: bool,
    /// What may turn out to have no effect.
    pub settings: Vec<Setting>,
    required: Vec<(String, Globs)>,
    only: Globs,
}

impl Options {
    /// Reads the options, and removes ours from `words`. A list adds up from all its sources. For any other option,
    /// an argument wins over the environment.
    pub fn take_from(words: &mut Vec<OsString>) -> Result<Options> {
        let mut given: [Vec<OsString>; KEYS.len()] = Default::default();
        let mut rest = std::mem::take(words).into_iter().peekable();
        while let Some(word) = rest.next() {
            let Some(option) = word.as_bytes().strip_prefix(PREFIX.as_bytes()) else {
                words.push(word);
                continue;
            };
            let (position, value) = split(option)?;
            given[position].push(value);
            // `-Wl,--ldmark-emit=calls,blocks` reaches us as two words.
            while let Some(item) = rest.next_if(|next| is_list_item(KEYS[position].name, next)) {
                given[position].push(item);
            }
        }
        let mut options = Options::default();
        for (key, arguments) in KEYS.iter().zip(given) {
            let is_overridden = !key.is_list() && !arguments.is_empty();
            let variables = if is_overridden { Vec::new() } else { key.in_environment() };
            let (mut sources, mut values): (Vec<String>, Vec<OsString>) = variables.into_iter().unzip();
            if !arguments.is_empty() {
                sources.push(format!("{PREFIX}{}", key.name));
                values.extend(arguments);
            }
            options.set(key.name, &values).with_context(|| sources.join(" or "))?;
        }
        Ok(options)
    }

    /// A list's values add up. Of any other option's, the last counts.
    pub fn set(&mut self, key: &str, values: &[OsString]) -> Result<()> {
        let Some(last) = values.last() else { return Ok(()) };
        match key {
            "linker" => self.linker = Some(last.clone()),
            "label" => self.wanted.labels = Globs::new(list(values)?)?,
            "emit" => {
                self.tables = Tables::default();
                for name in list(values)? {
                    self.tables.0 |= table(name)?.0;
                }
            }
            "select" => self.selectors = list(values)?.into_iter().map(Selector::parse).collect::<Result<_>>()?,
            "import" => self.wanted.imports = imports(&list(values)?)?,
            "map" if last == "none" => self.sidecar = SidecarPath::None,
            "map" => self.sidecar = SidecarPath::At(last.into()),
            "format" if last == "json" => self.format = Format::Json,
            "format" if last == "binary" => self.format = Format::Binary,
            "format" => bail!("{last:?} is not a format; write json or binary"),
            "store" => self.store = Some(last.into()),
            "embed" => self.embed = switch(last)?,
            "table" if last == "plain" => self.table = Form::Plain,
            "table" if last == "full" => self.table = Form::Full,
            "table" if last == "compact" => self.table = Form::Compact,
            "table" => bail!("{last:?} is not a form of table; write plain, full or compact"),
            "require" => {
                self.required.clear();
                for glob in list(values)? {
                    self.required.push((glob.to_owned(), Globs::new([glob])?));
                }
            }
            "strict" => self.strict = switch(last)?,
            "only" => self.only = Globs::new(list(values)?)?,
            "verbose" => self.verbose = switch(last)?,
            _ => bail!("unknown option {key}"),
        }
        if WATCHED.contains(&key) {
            let items = list(if key == "table" { std::slice::from_ref(last) } else { values })?;
            // `label` replaces the default, so users name that too, whether or not they have such labels.
            let items = items.into_iter().filter(|item| (key, *item) != ("label", "__ldmark_*"));
            self.settings.extend(items.map(|item| Setting { key: key.into(), item: item.into() }));
        }
        Ok(())
    }

    /// Whether all the code has to be placed and decoded.
    pub fn analyses_code(&self) -> bool {
        self.tables.has_analysis() || !self.selectors.is_empty()
    }

    pub fn has_requirements(&self) -> bool {
        !self.required.is_empty()
    }

    /// Whether the user counts on getting a map.
    pub fn insists(&self) -> bool {
        self.strict || self.embed || !self.required.is_empty()
    }

    /// Most partial links are a step on the way, and lack marks that come later. `only` says that one is the goal.
    pub fn checks_partial_links(&self) -> bool {
        !self.only.is_empty() && (self.strict || !self.required.is_empty())
    }

    pub fn applies_to(&self, output: &Path) -> bool {
        self.only.is_empty() || names_output(&self.only, output)
    }

    /// The globs of `require` that match no live mark.
    pub fn unmet_requirements(&self, map: &Document) -> Vec<&str> {
        let mut unmet = Vec::new();
        if self.required.is_empty() {
            return unmet;
        }
        let live = map.live_marks().iter().map(|mark| map.bytes(mark.name)).collect();
        for (text, globs) in &self.required {
            if !globs.matches_any(&live) {
                unmet.push(text.as_str());
            }
        }
        unmet
    }

    pub fn check_required(&self, map: &Document) -> Result<()> {
        let unmet = self.unmet_requirements(map);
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
    let mut parts = option.splitn(2, |byte| *byte == b'=');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let value = parts.next().filter(|value| !value.is_empty());
    let Some(position) = KEYS.iter().position(|key| key.name == name) else {
        let nearest = KEYS.iter().map(|key| key.name).min_by_key(|key| strsim::damerau_levenshtein(key, &name));
        bail!("unknown option {PREFIX}{name}; did you mean {PREFIX}{}?", nearest.unwrap_or_default());
    };
    match (value, KEYS[position].value) {
        (Some(value), _) => Ok((position, OsStr::from_bytes(value).to_owned())),
        (None, None) => Ok((position, "1".into())),
        (None, Some(shape)) => bail!("{PREFIX}{name} needs a value; write {PREFIX}{name}={shape}"),
    }
}

/// Whether `word` continues the list of option `key`, rather than naming an input.
fn is_list_item(key: &str, word: &OsStr) -> bool {
    let Some(word) = word.to_str() else { return false };
    let is_valid = match key {
        "emit" => table(word).is_ok(),
        "select" => Selector::parse(word).is_ok(),
        "import" => Import::parse(word).is_ok(),
        _ => false,
    };
    is_valid && !Path::new(word).is_file()
}

/// The distinct items in all the `values`, which are split at commas, but not at those in a glob's braces or brackets.
fn list(values: &[OsString]) -> Result<Vec<&str>> {
    let mut items = Vec::new();
    for value in values {
        let mut depth = 0;
        let parts = value.to_str().context("the value is not UTF-8")?.split(|character: char| {
            match character {
                '{' | '[' => depth += 1,
                '}' | ']' => depth -= 1,
                _ => {}
            }
            character == ',' && depth <= 0
        });
        items.extend(parts.map(str::trim).filter(|item| !item.is_empty()));
    }
    let mut seen = foldhash::HashSet::default();
    items.retain(|item| seen.insert(*item));
    Ok(items)
}

/// The origin of the marks that an import makes, and for `pcsections` the section, which names them.
pub(super) fn import_source(import: &str) -> (&str, Option<&str>) {
    let mut parts = import.split(':');
    (parts.next().unwrap_or_default(), parts.next().map(|section| section.trim_end_matches("!C")))
}

fn imports(items: &[&str]) -> Result<Vec<Import>> {
    let mut imports = Vec::new();
    for (position, item) in items.iter().enumerate() {
        imports.push(Import::parse(item)?);
        if let Some(earlier) = items[..position].iter().find(|earlier| import_source(earlier) == import_source(item)) {
            bail!("{earlier} and {item} give one section two schemas; keep one");
        }
    }
    Ok(imports)
}

/// Whether any of the globs matches an output's path or its name.
pub(super) fn names_output(globs: &Globs, output: &Path) -> bool {
    let name = output.file_name().unwrap_or_default().as_bytes();
    if globs.matches(output.as_os_str().as_bytes()) || globs.matches(name) {
        return true;
    }
    // Cargo links `my_app-HASH`, and the user knows it as `my-app`.
    let Some((stem, [b'-', hash @ ..])) = name.split_last_chunk::<17>() else { return false };
    let dashed: Vec<u8> = stem.iter().map(|byte| if *byte == b'_' { b'-' } else { *byte }).collect();
    hash.iter().all(u8::is_ascii_hexdigit) && (globs.matches(stem) || globs.matches(&dashed))
}

fn table(name: &str) -> Result<Tables> {
    if name == "marks" {
        return Ok(Tables::MARKS);
    }
    if name == "returns" {
        return Ok(Tables::RETURNS);
    }
    match Tables::ANALYSES.iter().find(|(_, known)| *known == name) {
        Some((table, _)) => Ok(*table),
        None => bail!("{name:?} is not a table; write calls, blocks, fixups or returns"),
    }
}

fn switch(value: &OsStr) -> Result<bool> {
    match value.to_ascii_lowercase().as_bytes() {
        b"1" | b"true" | b"yes" | b"on" => Ok(true),
        b"0" | b"false" | b"no" | b"off" => Ok(false),
        _ => bail!("{value:?} is not a switch's value; write 1 or 0"),
    }
}
