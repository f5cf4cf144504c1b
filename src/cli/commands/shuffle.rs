//! `ldmark shuffle`

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, tell, write_json_line};
use crate::cli::subject::Subject;
use crate::format::FileId;
use crate::link::sidecar;
use crate::linker::{RemoveOnDrop, cleanup};
use crate::map::rows::Hex;
use crate::map::{Chunks, Document, Format, MapFile, Tables};
use crate::query::counted;
use crate::query::names::printable;
use crate::shuffle::{self, Seed, Settings, Shuffled, SidecarPaths, Tally, Unit};

/// Write a copy of a program with its code in a random order (link with emit=blocks,fixups)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldmark shuffle app --min-entropy 128 -o app.shuffled")]
pub struct Shuffle {
    #[command(flatten)]
    subject: Subject,
    /// Any text. The same seed gives the same file. Without it, 128 bits are drawn from the system, and printed
    #[arg(long, value_name = "TEXT", value_parser = Seed::parse)]
    seed: Option<Seed>,
    /// Where to write the copy. Its map goes beside it
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// Fail if the order has fewer bits of entropy than this
    #[arg(long, value_name = "BITS", default_value_t = 0, hide_default_value = true)]
    min_entropy: u64,
    /// The smallest thing that moves
    #[arg(long, value_enum, default_value_t = UnitName::Piece)]
    unit: UnitName,
    /// Leave no embedded table in the copy
    #[arg(long)]
    drop_table: bool,
    /// List the code that is joined or pinned, each with the reason
    #[arg(long)]
    explain: bool,
    /// Print what moved as a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum UnitName {
    /// An input section, or a function where a compiler alone wrote the object
    Piece,
    /// Never cut an input section
    Section,
}

#[derive(Serialize)]
struct Summary<'s> {
    seed: String,
    #[serde(flatten)]
    tally: &'s Tally,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanations: Option<Vec<Explanation>>,
}

/// A piece that is pinned, or holds more than it would without some tie.
#[derive(Serialize)]
struct Explanation {
    address: Hex,
    size: u64,
    /// The first of its functions.
    #[serde(skip_serializing_if = "String::is_empty")]
    function: String,
    functions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pinned: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    joined: Option<&'static str>,
    reason: String,
}

impl Shuffle {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let file = self.subject.open()?;
        self.subject.with_image(&file, |image, _| image.file.require_code_model("shuffling"))?;
        let map = file.document();
        ensure!(
            map.tables.has(Tables::BLOCKS) && map.tables.has(Tables::FIXUPS),
            "{}: shuffling needs blocks and fixups; link again with --ldmark-emit=blocks,fixups",
            self.subject
        );
        let program = self.subject.program(&file)?;
        let format = sidecar_format(&file);
        self.check_outputs(program, &file.path, format)?;
        // This comes first, since it also tells why there is too little entropy.
        if self.explain && !self.json {
            write_explanations(out, &explanations(&map))?;
            out.flush()?;
        }

        let seed = self.seed.clone().map_or_else(Seed::from_the_system, Ok)?;
        let original = std::path::absolute(program)?;
        let paths =
            SidecarPaths { copy: self.output.as_os_str().as_bytes(), original: original.as_os_str().as_bytes() };
        let settings = Settings {
            seed: &seed,
            unit: match self.unit {
                UnitName::Piece => Unit::Piece,
                UnitName::Section => Unit::Section,
            },
            min_entropy: self.min_entropy,
            drops_table: self.drop_table,
            sidecar: format.is_some().then_some(paths),
        };
        let mut shuffled = self.subject.with_image(&file, |image, _| shuffle::shuffle(image, &map, &settings))?;
        // The copy is ours, so it must not be set-user-ID.
        let mode = program.metadata()?.permissions().mode() & 0o777;
        publish(&self.output, mode, format, &mut shuffled)
            .with_context(|| format!("cannot write {}", self.output.display()))?;
        self.report(out, &map, &seed, &shuffled)?;
        // The process is about to end, and that frees a large map faster than dropping it.
        std::mem::forget(shuffled);
        Ok(QueryStatus::Found)
    }

    fn check_outputs(&self, program: &Path, map: &Path, format: Option<Format>) -> Result<()> {
        let sidecars = Format::ALL.map(|format| format.beside(&self.output));
        for path in sidecars.iter().chain([&self.output]) {
            let Some(existing) = FileId::of(path) else { continue };
            let is_input = [program, map].iter().any(|input| FileId::of(input) == Some(existing));
            ensure!(!is_input, "{}: this is the file to shuffle, or its map; name another output", path.display());
        }
        let sidecar = format.map(|format| format.beside(&self.output));
        for path in sidecar.iter().chain([&self.output]).filter(|path| path.exists()) {
            ensure!(path.is_file(), "{}: not a regular file; name another output", path.display());
        }
        if let Some(path) = sidecar.filter(|path| !sidecar::may_replace(path)) {
            let path = path.display();
            bail!("{path}: the map would overwrite a file that is not a map; remove it, or name another output");
        }
        Ok(())
    }

    fn report(&self, out: &mut Out, map: &Document, seed: &Seed, shuffled: &Shuffled) -> Result<()> {
        let output = self.output.display().to_string();
        if !shuffled.dropped.is_empty() {
            tell(format_args!("{output}: dropped what describes the old order: {}", shuffled.dropped.join(", ")));
        }
        if self.json {
            let explanations = self.explain.then(|| explanations(map));
            return Ok(write_json_line(
                out,
                &Summary { seed: seed.to_string(), tally: &shuffled.tally, explanations },
            )?);
        }
        let output = printable(&output);
        let Tally { functions, moved, pinned, moved_bytes, pieces, entropy_bits, .. } = shuffled.tally;
        let functions = counted(functions, "function");
        let bytes = counted(moved_bytes as usize, "byte");
        writeln!(out, "{output}: moved {moved} of {functions} ({bytes}); {pinned} pinned")?;
        write!(out, "{output}: {}, {} of entropy", counted(pieces, "piece"), counted(entropy_bits as usize, "bit"))?;
        // A seed that was given may be a secret, and the user has it.
        if self.seed.is_none() {
            write!(out, "; seed {seed}")?;
        }
        Ok(writeln!(out)?)
    }
}

fn explanations(map: &Document) -> Vec<Explanation> {
    let mut found = Vec::new();
    for piece in map.pieces.iter().filter(|piece| piece.pinned().is_some() || piece.joined().is_some()) {
        let later = &map.functions[map.functions.partition_point(|function| function.address < piece.address)..];
        let own = &later[..later.partition_point(|function| function.address < piece.range().end)];
        let pinned = piece.pinned().map(|reason| format!("pinned: {}", reason.meaning()));
        let joined = piece.joined().map(|reason| format!("joined: {}", reason.meaning()));
        found.push(Explanation {
            address: Hex(piece.address.0),
            size: piece.size,
            function: own.first().map(|first| map.string(first.name).into_owned()).unwrap_or_default(),
            functions: own.len(),
            pinned: piece.pinned().map(|reason| reason.name()),
            joined: piece.joined().map(|reason| reason.name()),
            reason: pinned.into_iter().chain(joined).collect::<Vec<_>>().join("; "),
        });
    }
    found
}

fn write_explanations(out: &mut Out, explanations: &[Explanation]) -> Result<()> {
    for Explanation { address, size, function, functions, reason, .. } in explanations {
        let what = match functions {
            _ if function.is_empty() => counted(*functions, "function"),
            1 => printable(function).to_string(),
            _ => format!("{} and {} more", printable(function), functions - 1),
        };
        writeln!(out, "{:#x}  {what} ({})  {reason}", address.0, counted(*size as usize, "byte"))?;
    }
    Ok(())
}

/// The copy gets a sidecar like the original's, or none if that has only an embedded table.
fn sidecar_format(file: &MapFile) -> Option<Format> {
    if file.program.as_ref() == Some(&file.path) {
        return None;
    }
    let is_json = file.path.extension().is_some_and(|extension| extension == "json");
    Some(if is_json { Format::Json } else { Format::Binary })
}

/// Nobody sees half of a file, and a signal leaves neither a draft nor a copy without its map.
fn publish(output: &Path, mode: u32, format: Option<Format>, shuffled: &mut Shuffled) -> Result<()> {
    let (copy, mut file) = RemoveOnDrop::file_beside(output)?;
    // A new file's mode shows the user's umask. Whoever may not read the copy may not run it either.
    let allowed = file.metadata()?.permissions().mode();
    file.set_permissions(Permissions::from_mode(mode & (allowed | (allowed & 0o444) >> 2)))?;
    let Shuffled { bytes, sidecar: map, .. } = shuffled;
    let write_map = || {
        let Some((format, map)) = format.zip(map.as_mut()) else { return Ok(None) };
        let path = format.beside(output);
        let (draft, file) = RemoveOnDrop::file_beside(&path)?;
        sidecar::write_map(&file, format, map, &mut Chunks::default())?;
        anyhow::Ok(Some((draft, path)))
    };
    let (written, map) = rayon::join(|| file.write_all(bytes), write_map);
    written?;
    let map = map?;
    drop(file);

    let old_maps = Format::ALL.map(|format| format.beside(output));
    let old_maps: Vec<&PathBuf> = old_maps.iter().filter(|path| sidecar::is_our_map(path)).collect();
    cleanup::without_interruption(|| {
        for path in old_maps {
            fs::remove_file(path)?;
        }
        if let Some((draft, path)) = &map {
            fs::rename(draft.path(), path)?;
        }
        Ok(fs::rename(copy.path(), output)?)
    })
}
