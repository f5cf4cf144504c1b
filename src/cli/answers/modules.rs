//! The modules of a log: the files that the user named, and those that its lines lead to.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::annotation::Annotation;
use crate::cli::output::tell;
use crate::cli::subject::Subject;
use crate::cli::subject::basis::Basis;
use crate::cli::subject::opened::Opened;
use crate::format::{FileId, Image, Mapping};
use crate::map::identity::build_id_of;
use crate::map::{Address, MapFile, Stale, Tables, store};
use crate::query::debug_file;
use crate::query::lookup::Ranges;
use crate::query::module::{Module, Relation};
use crate::report::{Frame, ModuleName};

/// A log can name any number of modules that are not here.
const MOST_REMEMBERED: usize = 4096;

pub struct Modules {
    /// The user's files come first.
    all: Vec<Entry>,
    given: usize,
    /// Where the search for a path and a build ID led.
    sought: HashMap<(String, Option<String>), Option<usize>>,
    /// Each file that was tried, however many paths lead to it.
    tried: HashMap<FileId, Option<usize>>,
    warnings: HashSet<String>,
    demangles: bool,
}

struct Entry {
    module: Module<'static>,
    ranges: Ranges,
    /// A trace has shown that it is of another program.
    is_stranger: bool,
    has_broken_lines: bool,
}

impl Entry {
    fn new(module: Module<'static>) -> Entry {
        Entry { ranges: Ranges::of(&module.map), module, is_stranger: false, has_broken_lines: false }
    }
}

impl Modules {
    pub fn new(given: Vec<Module<'static>>, demangles: bool) -> Modules {
        Modules {
            given: given.len(),
            all: given.into_iter().map(Entry::new).collect(),
            sought: HashMap::default(),
            tried: HashMap::default(),
            warnings: HashSet::default(),
            demangles,
        }
    }

    /// A trace says where its program's code is.
    pub fn meet_program(&mut self, code: &Range<Address>) {
        for entry in &mut self.all[..self.given] {
            entry.is_stranger = !entry.module.meet_program(code);
        }
    }

    /// What to add to the frame's line, which is nothing unless it has one place. Trouble with one module must not cut
    /// the log short, so it is only a warning.
    pub fn describe(&mut self, frame: &Frame) -> String {
        self.try_to_describe(frame).unwrap_or_else(|error| {
            self.warn(format!("{error:#}"));
            String::new()
        })
    }

    fn try_to_describe(&mut self, frame: &Frame) -> Result<String> {
        let mut places = Vec::new();
        for number in self.candidates(frame) {
            let module = &self.all[number].module;
            for address in module.locate(frame)? {
                if module.is_code(address) || frame.is_return && module.is_code(address.offset(-1)) {
                    places.push((number, address));
                }
            }
        }
        let [(number, address)] = places[..] else { return Ok(String::new()) };
        let module = &self.all[number].module;
        let instruction = module.instruction_of(frame, address, &module.map)?;
        let mut sources = Vec::new();
        if !self.all[number].has_broken_lines {
            match module.source_frames(instruction) {
                Ok(found) => sources = found,
                Err(error) => {
                    self.all[number].has_broken_lines = true;
                    self.warn(format!("{error:#}"));
                }
            }
        }
        let Entry { module, ranges, .. } = &self.all[number];
        Annotation { module, ranges, address, instruction, sources, demangles: self.demangles }.text()
    }

    /// The modules that fit the line best. The user's own files go before any other.
    fn candidates(&mut self, frame: &Frame) -> Vec<usize> {
        let given = &self.all[..self.given];
        let relations: Vec<Relation> = given.iter().map(|entry| entry.module.relation_to(frame)).collect();
        let best = relations.iter().copied().max().unwrap_or(Relation::Other);
        if best >= Relation::Unstated {
            return (0..self.given)
                .filter(|number| relations[*number] == best && !given[*number].is_stranger)
                .collect();
        }
        let Some(ModuleName::File(path)) = frame.module else { return Vec::new() };
        let key = (path.to_owned(), frame.build_id.map(str::to_ascii_lowercase));
        if let Some(found) = self.sought.get(&key) {
            return Vec::from_iter(*found);
        }
        let found = self.seek(path, key.1.as_deref());
        if let (None, Relation::OtherBuild) = (found, best) {
            self.warn(format!("the frames of {path} are from another build than the file that was given"));
        }
        if self.sought.len() == MOST_REMEMBERED {
            self.sought.clear();
        }
        self.sought.insert(key, found);
        Vec::from_iter(found)
    }

    fn seek(&mut self, path: &str, build_id: Option<&str>) -> Option<usize> {
        // A name with no folder may be that of any file, so it takes a build ID to find it here.
        let mut paths = ModuleName::paths_in(path).filter(|path| build_id.is_some() || path.iter().count() > 1);
        let Some(build_id) = build_id else {
            let file = paths.find(|path| build_id_at(path).is_some())?;
            return self.open(Subject { file: file.to_owned(), map: None });
        };
        let mut files: Vec<PathBuf> = paths.map(Path::to_owned).collect();
        let is_replaced = files.iter().any(|file| build_id_at(file).is_some());
        files.extend(debug_file::by_build_id(build_id).into_iter().flat_map(|path| [path.with_extension(""), path]));
        let file = files.into_iter().find(|file| build_id_at(file).as_deref() == Some(build_id));
        let subject = match (file, store::with_build_id(build_id)) {
            // The store files a map under its program's code, which a debug file lacks.
            (Some(file), map) if file.extension() == Some("debug".as_ref()) => Subject { file, map },
            (Some(file), _) => Subject { file, map: None },
            (None, Some(map)) => return self.open_map(&map),
            (None, None) => {
                if is_replaced {
                    self.warn(format!("{path} is not the build that the log is of, whose ID is {build_id}"));
                }
                return None;
            }
        };
        self.open(subject)
    }

    fn open(&mut self, subject: Subject) -> Option<usize> {
        self.open_once(&subject.file.clone(), |modules| {
            let basis = Basis::of(&subject).or_else(|error| {
                // The file's own symbols and lines are still good.
                modules.warn(format!("{error:#}"));
                if error.is::<Stale>() { Ok(Basis::Program) } else { Err(error) }
            })?;
            let opened = Opened::new(subject, basis);
            opened.module(opened.map(Tables::CALLS)?)
        })
    }

    /// The build ID is proof enough, and the program that the map names may have been linked again since.
    fn open_map(&mut self, path: &Path) -> Option<usize> {
        self.open_once(path, |_| {
            let basis = Basis::Map(MapFile::open(path)?);
            let opened = Opened::new(Subject { file: path.to_owned(), map: None }, basis);
            opened.module(opened.map(Tables::CALLS)?)
        })
    }

    fn open_once(&mut self, path: &Path, open: impl FnOnce(&mut Self) -> Result<Module<'static>>) -> Option<usize> {
        let id = FileId::of(path)?;
        if let Some(found) = self.tried.get(&id) {
            return *found;
        }
        let mut found = None;
        match open(self) {
            Ok(module) => {
                found = Some(self.all.len());
                self.all.push(Entry::new(module));
            }
            Err(error) => self.warn(format!("{error:#}")),
        }
        self.tried.insert(id, found);
        found
    }

    fn warn(&mut self, message: String) {
        if self.warnings.len() < MOST_REMEMBERED && !self.warnings.contains(&message) {
            tell(format_args!("warning: {message}"));
            self.warnings.insert(message);
        }
    }
}

/// `None` if there is no linked file there, and empty if it has no build ID.
fn build_id_at(path: &Path) -> Option<String> {
    Some(build_id_of(&Image::parse(&Mapping::open(path).ok()?).ok()?))
}
