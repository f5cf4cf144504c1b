//! The file to which each link under `ldmark run` adds a line, and the summary that is made of it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;

use crate::link::options::Options;
use crate::link::{Outcome, Report, Setting, Tally};
use crate::query::counted;

/// Names the file.
pub const VARIABLE: &str = "_LDMARK_RUN_LOG";
/// How many outputs a message lists.
const MOST_NAMED: usize = 8;

#[derive(serde::Serialize, serde::Deserialize)]
struct LoggedLink {
    output: String,
    outcome: Outcome,
    warnings: usize,
    settings: Vec<Setting>,
    effective_settings: Vec<Setting>,
}

pub fn is_kept() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Adds a link to the log of the `ldmark run` above, if there is one.
pub fn record(report: &Report) {
    let Some(output) = &report.output else { return };
    let Some(log) = std::env::var_os(VARIABLE) else { return };
    let link = LoggedLink {
        output: output.display().to_string(),
        outcome: report.outcome,
        warnings: report.warnings,
        settings: report.settings.clone(),
        effective_settings: report.effective_settings.clone(),
    };
    if let Ok(mut log) = File::options().append(true).open(log) {
        // One write, so that parallel links do not mix their lines.
        let _ = log.write_all((serde_json::to_string(&link).unwrap_or_default() + "\n").as_bytes());
    }
}

/// The links of a build that has ended.
pub struct Build {
    links: Vec<LoggedLink>,
}

impl Build {
    pub fn from_log(log: &str) -> Build {
        Build { links: log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect() }
    }

    fn failed_links(&self) -> Vec<&LoggedLink> {
        self.links.iter().filter(|link| matches!(link.outcome, Outcome::Failed)).collect()
    }

    /// Of the options that did nothing. `given` are those that the whole build had, to which its links may have added.
    pub fn warnings(&self, given: &Options) -> Vec<String> {
        let mut lines = Vec::new();
        // The link that an option was meant for may be the one that failed.
        if !self.failed_links().is_empty() {
            return lines;
        }
        if given.has_requirements() && !self.links.iter().any(|link| matches!(link.outcome, Outcome::Examined(_))) {
            lines.push(unchecked_requirements(&self.links));
        }
        let all: BTreeSet<&Setting> =
            self.links.iter().flat_map(|link| &link.settings).chain(&given.settings).collect();
        let effective: BTreeSet<&Setting> = self.links.iter().flat_map(|link| &link.effective_settings).collect();
        for setting in all.into_iter().filter(|setting| !effective.contains(setting)) {
            let is_overridden = setting.key == "table" && effective.iter().any(|other| other.key == "table");
            let cause = if self.links.is_empty() {
                "no link ran"
            } else if is_overridden {
                "the build chose another form"
            } else {
                setting.lack()
            };
            let mut line = format!("warning: `{setting}` had no effect, as {cause}");
            if setting.key == "only" && !self.links.is_empty() {
                line += &format!("; the outputs were {}", outputs(&self.links.iter().collect::<Vec<_>>()));
            }
            lines.push(line);
        }
        lines
    }

    pub fn summary(&self) -> Vec<String> {
        if self.links.is_empty() {
            return vec![
                "no links seen; the build may be up to date, or choose its linker by a full path or with `-B`".into(),
            ];
        }
        let mut lines = Vec::new();
        let failed = self.failed_links();
        if !failed.is_empty() {
            lines.push(format!("the link of {} failed", outputs(&failed)));
        }
        lines.push(totals(&self.links));
        lines
    }
}

fn unchecked_requirements(links: &[LoggedLink]) -> String {
    let all: Vec<&LoggedLink> = links.iter().collect();
    let cause = if links.is_empty() {
        "no link ran".to_owned()
    } else if links.iter().any(|link| matches!(link.outcome, Outcome::Excluded)) {
        format!("`only` matched no program; the outputs were {}", outputs(&all))
    } else {
        format!("no link made a program; the outputs were {}", outputs(&all))
    };
    format!("warning: `require` checked nothing, as {cause}")
}

fn outputs(links: &[&LoggedLink]) -> String {
    let mut names: Vec<&str> = links.iter().map(|link| link.output.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    if names.len() <= MOST_NAMED {
        return names.join(", ");
    }
    format!("{} and {} more", names[..MOST_NAMED].join(", "), names.len() - MOST_NAMED)
}

fn totals(links: &[LoggedLink]) -> String {
    let mut marks = Tally::default();
    let mut maps = 0;
    let mut failed = 0;
    let mut passed_through = 0;
    for link in links {
        match link.outcome {
            Outcome::Examined(tally) => {
                maps += usize::from(tally.has_map);
                marks.live += tally.live;
                marks.discarded += tally.discarded;
                marks.unresolved += tally.unresolved;
            }
            Outcome::Failed => failed += 1,
            Outcome::NoProgram | Outcome::Partial | Outcome::Excluded => passed_through += 1,
        }
    }
    let mut parts = vec![counted(links.len(), "link"), counted(maps, "map"), counted(marks.live, "live mark")];
    let unusual = [
        (marks.discarded, "discarded"),
        (marks.unresolved, "unresolved"),
        (failed, "failed"),
        (passed_through, "passed through"),
    ];
    for (count, what) in unusual {
        if count > 0 {
            parts.push(format!("{count} {what}"));
        }
    }
    // Cargo hides what a linker prints, so this may be the only sign of them.
    let warnings = links.iter().map(|link| link.warnings).sum();
    if warnings > 0 {
        parts.push(counted(warnings, "warning"));
    }
    parts.join(", ")
}
