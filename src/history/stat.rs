//! How many lines a change adds to a file, and how many it removes.

use serde::Serialize;

use super::patch::lines;
use crate::ledger::{Entry, Step, Version, Versions, net_steps};
use crate::types::RelPath;

#[derive(Serialize)]
pub struct FileStat {
    pub path: RelPath,
    /// `added`, `changed` or `removed`.
    pub what: &'static str,
    /// Absent for a binary file, and where the store no longer has the content.
    pub lines: Option<LineCounts>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

impl LineCounts {
    pub fn sum(files: &[FileStat]) -> Self {
        let all = || files.iter().filter_map(|file| file.lines);
        Self { added: all().map(|it| it.added).sum(), removed: all().map(|it| it.removed).sum() }
    }
}

/// The step's versions as git sees them: only files and symlinks, and little of their modes.
fn in_git(step: &Step) -> [Option<Version>; 2] {
    let in_git = |version: Version| Version { mode: version.mode.in_git(), ..version };
    [step.before, step.after].map(|it| it.filter(|it| it.content.is_some()).map(in_git))
}

/// The net change of each file for which a diff of these entries shows anything.
pub fn changed_files(versions: &Versions, entries: &[Entry]) -> Vec<Step> {
    let mut steps = net_steps(entries);
    steps.retain(|step| {
        let [before, after] = in_git(step);
        !versions.same(before, after)
    });
    steps
}

impl FileStat {
    pub fn of(versions: &Versions, step: &Step) -> Self {
        let [before, after] = in_git(step);
        let texts = lines::read(versions, before).zip(lines::read(versions, after));
        let lines = texts.map(|(old, new)| {
            let (removed, added) = lines::count(&old, &new);
            LineCounts { added: added as u64, removed: removed as u64 }
        });
        let what = Step { before, after, ..step.clone() }.what();
        Self { path: step.path.clone(), what, lines }
    }
}
