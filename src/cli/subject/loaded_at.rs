//! The options that say where a file is loaded, so that addresses can be those of a running program.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Subject;
use super::basis::Basis;
use crate::map::{Address, Document};
use crate::query::bias;
use crate::query::loading::{Loading, sections_named};
use crate::report::hexadecimal;
use crate::report::input::trimmed;

#[derive(Clone, Default, clap::Args)]
pub struct LoadedAt {
    /// Addresses are those of this running process
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Addresses are those with the (first) file's first page at ADDR
    #[arg(long, value_name = "ADDR", conflicts_with = "pid", value_parser = address)]
    base: Option<Address>,
    /// A section of an object, such as a kernel module, is at ADDR. May be repeated
    #[arg(long, value_name = "NAME=ADDR", conflicts_with_all = ["pid", "base"], value_parser = name_and_address)]
    section: Vec<(String, Address)>,
    /// The sections' addresses are in this folder, such as /sys/module/NAME/sections
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["pid", "base", "section"])]
    sections_from: Option<PathBuf>,
}

/// `/proc/N/maps` writes addresses without `0x`.
fn address(text: &str) -> Result<Address> {
    hexadecimal(trimmed(text)).map(Address).context("write a hexadecimal address")
}

fn name_and_address(text: &str) -> Result<(String, Address)> {
    let (name, number) = text.rsplit_once('=').context("write a name and an address, such as .text=0xc0000000")?;
    Ok((name.into(), address(number)?))
}

impl LoadedAt {
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// The options for one of several files. A process has loaded them all, but an address is that of the first.
    pub fn for_file(&self, number: usize) -> LoadedAt {
        if number == 0 { self.clone() } else { LoadedAt { pid: self.pid, ..LoadedAt::default() } }
    }

    pub fn is_given(&self) -> bool {
        self.pid.is_some() || self.base.is_some() || !self.section.is_empty() || self.sections_from.is_some()
    }

    pub fn loading(&self, subject: &Subject, basis: &Basis, map: &Document) -> Result<Loading> {
        let is_by_section = !self.section.is_empty() || self.sections_from.is_some();
        if matches!(basis, Basis::Objects) {
            ensure!(self.pid.is_none() && self.base.is_none(), "{subject}: an object has no base; pass --section");
        } else {
            ensure!(!is_by_section, "{subject}: a linked file is loaded whole; pass --base");
        }
        let loading = if let Some(folder) = &self.sections_from {
            Loading::BySection(sections_in(folder, map).with_context(|| folder.display().to_string())?)
        } else if is_by_section {
            Loading::BySection(self.section.clone())
        } else if let Some(pid) = self.pid {
            Loading::Whole { bias: basis.with_image(subject, |image, path| bias::in_process(image, path, pid))? }
        } else if let Some(base) = self.base {
            Loading::Whole { bias: basis.with_image(subject, |image, _| bias::from_base(image, base))? }
        } else {
            Loading::Whole { bias: 0 }
        };
        loading.check(map).with_context(|| subject.to_string())?;
        Ok(loading)
    }
}

/// The folder has a file for each section, which holds its address.
fn sections_in(folder: &Path, map: &Document) -> Result<Vec<(String, Address)>> {
    let mut sections = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if sections_named(map, &name).count() == 1 {
            let text = std::fs::read_to_string(entry.path()).context(name.clone())?;
            let start = address(&text).context(name.clone())?;
            sections.push((name, start));
        }
    }
    if sections.is_empty() {
        bail!("no file here is named after a section of the object");
    }
    ensure!(sections.iter().any(|(_, start)| start.0 != 0), "the kernel hides these addresses; read them as root");
    Ok(sections)
}
