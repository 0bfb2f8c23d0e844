//! How many lines a change adds to a file, and how many it removes.

use serde::Serialize;
use similar::ChangeTag;

use crate::ledger::{Step, Version, Versions};
use crate::types::{Content, RelPath};

/// Larger files count as binary.
const LARGEST: u64 = 8 << 20;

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

/// Whether a diff shows anything for this step.
pub fn changes_a_file(versions: &Versions, step: &Step) -> bool {
    let [before, after] = in_git(step);
    !versions.same(before, after)
}

impl FileStat {
    pub fn of(versions: &Versions, step: &Step) -> Self {
        let [before, after] = in_git(step);
        let text = |version: Option<Version>| {
            let Some(content) = version.and_then(|it| it.content) else { return Some(Vec::new()) };
            let stored = versions.get(&content).ok().filter(|it| it.size() <= LARGEST)?;
            stored.read(0, usize::MAX).ok().map(Vec::from).filter(|text| !text.contains(&0))
        };
        let lines = text(before).zip(text(after)).map(|(old, new)| count_lines(&old, &new));
        let what = Step { before, after, ..step.clone() }.what();
        Self { path: step.path.clone(), what, lines }
    }
}

fn count_lines(old: &[u8], new: &[u8]) -> LineCounts {
    let [old, new] = [old, new].map(|it| Vec::from_iter(it.split_inclusive(|&byte| byte == b'\n')));
    let diff = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(2))
        .diff_slices(&old, &new);
    let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count() as u64;
    LineCounts { added: count(ChangeTag::Insert), removed: count(ChangeTag::Delete) }
}
