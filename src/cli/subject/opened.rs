//! Opening a file as a module that frames can be found in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Subject;
use super::basis::Basis;
use super::loaded_at::LoadedAt;
use crate::cli::output::tell;
use crate::format::{Image, Mapping};
use crate::map::{Document, Format, MapFile, Tables};
use crate::query::bias;
use crate::query::module::{LinkedFile, Module};

/// A query reads its files until the process ends, so they stay open.
#[derive(Clone, Copy)]
pub struct Opened {
    /// The file that is read.
    pub subject: &'static Subject,
    pub basis: &'static Basis,
    /// The file that the user named. It is another only if a process still runs what was there before.
    pub named: &'static Path,
}

impl Opened {
    pub fn new(subject: Subject, basis: Basis) -> Opened {
        let subject: &'static Subject = Box::leak(Box::new(subject));
        Opened { subject, basis: Box::leak(Box::new(basis)), named: &subject.file }
    }

    pub fn of(subject: &Subject, loaded_at: &LoadedAt) -> Result<Opened> {
        let replaced = loaded_at.pid().map(|pid| bias::replaced_file(&subject.file, pid)).transpose()?;
        let Some(file) = replaced.flatten() else { return Ok(Opened::new(subject.clone(), Basis::of(subject)?)) };
        tell(format_args!("{subject} was replaced after the process loaded it; reading {} instead", file.display()));
        // If the same build was installed again, the sidecar still fits.
        let mut sidecars = Format::ALL.iter().map(|format| format.beside(&subject.file));
        let map = subject.map.clone().or_else(|| sidecars.find(|path| MapFile::load(&file, Some(path)).is_ok()));
        let running = Subject { file, map };
        let basis = Basis::of(&running)?;
        let named: &'static PathBuf = Box::leak(Box::new(subject.file.clone()));
        Ok(Opened { named, ..Opened::new(running, basis) })
    }

    /// The link's map, which is empty if there is none. For objects, `tables` are worked out.
    pub fn map(self, tables: Tables) -> Result<Document<'static>> {
        match self.basis {
            Basis::Map(file) => Ok(file.document()),
            Basis::Program => Ok(Document::default()),
            Basis::Objects => self.basis.work_out(self.subject, tables),
        }
    }

    /// The module at its link-time addresses.
    pub fn module(self, map: Document<'static>) -> Result<Module<'static>> {
        let mut file = None;
        if !matches!(self.basis, Basis::Objects)
            && let Ok(path) = self.basis.file(self.subject)
        {
            let contents: &'static [u8] = Box::leak(Box::new(Mapping::open(path)?));
            file =
                Some(LinkedFile { path, image: Image::parse(contents).with_context(|| path.display().to_string())? });
        }
        Ok(Module::new(self.named, map, self.basis.map(), file))
    }

    pub fn loaded_module(self, map: Document<'static>, loaded_at: &LoadedAt) -> Result<Module<'static>> {
        let mut module = self.module(map)?;
        module.loading = loaded_at.loading(self.subject, self.basis, &module.map)?;
        Ok(module)
    }
}
