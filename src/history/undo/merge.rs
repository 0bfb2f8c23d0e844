//! Takes changes out of a file that something else has changed too, by three-way merges.

use std::collections::{BTreeMap, BTreeSet};

use crate::git::range;
use crate::history::patch::lines;
use crate::ledger::{Entry, FileMode, Step, Version, Versions};
use crate::types::{RelPath, Result};
use crate::workspace::ChangeRange;

/// Changes to one path, each of which began with what the one before it left.
pub struct Series {
    before: Option<Version>,
    after: Option<Version>,
    pub entries: ChangeRange,
}

/// Each path's changes, oldest first. A new series begins where something else came between.
pub fn series_of(versions: &Versions, entries: &[Entry]) -> BTreeMap<RelPath, Vec<Series>> {
    let mut paths = BTreeMap::<_, Vec<Series>>::new();
    for entry in entries {
        for Step { path, before, after } in entry.steps() {
            let all = paths.entry(path).or_default();
            let earlier = all.pop_if(|last| versions.same(last.after, before));
            let (before, first) =
                earlier.map_or((before, entry.seq), |it| (it.before, it.entries.first));
            let worktree = entry.worktree.clone();
            let entries = ChangeRange { worktree, first, last: Some(entry.seq) };
            all.push(Series { before, after, entries });
        }
    }
    paths
}

/// Narrows each step with later work to the taking out of its path's series. Where that has no
/// conflict, the path no longer has later work. Returns those paths.
pub fn merge_files(
    versions: &Versions,
    series: &BTreeMap<RelPath, Vec<Series>>,
    steps: &mut Vec<Step>,
    later_work: &mut BTreeSet<RelPath>,
) -> Result<BTreeSet<RelPath>> {
    let mut merged = BTreeSet::new();
    for step in steps.iter_mut() {
        let Some(all) = series.get(&step.path) else { continue };
        let leads_back = all.first().is_some_and(|it| versions.same(it.before, step.after));
        if !later_work.contains(&step.path) || step.path.is_in_git_dir() || !leads_back {
            continue;
        }
        let mut version = Some(step.before);
        for series in all.iter().rev() {
            let Some(now) = version else { break };
            version = without(versions, now, series)?;
        }
        // Room has been made for the kind of file that the step had.
        if let Some(version) = version.filter(|it| kind(*it) == kind(step.after)) {
            step.after = version;
            later_work.remove(&step.path);
            merged.insert(step.path.clone());
        }
    }
    steps.retain(|step| step.before != step.after || !merged.contains(&step.path));
    Ok(merged)
}

fn kind(version: Option<Version>) -> Option<rustix::fs::FileType> {
    version.map(|it| it.mode.kind())
}

/// What a path would have without one series. `None` for a conflict.
fn without(
    versions: &Versions,
    now: Option<Version>,
    series: &Series,
) -> Result<Option<Option<Version>>> {
    let plain = |version: Option<Version>| {
        let plain = |hash| versions.plain(hash).map_or(hash, Into::into);
        version.map(|it| Version { content: it.content.map(plain), ..it })
    };
    let sides = [series.after, now, series.before].map(plain);
    let [Some(base), Some(ours), Some(theirs)] = sides else {
        // A directory's mode is no work to lose, and the kernel may have added setgid to it.
        let is_made_dir = [series.after, now].iter().all(|it| it.is_some_and(Version::is_dir));
        return Ok(if is_made_dir { Some(None) } else { range::merge_whole(sides) });
    };
    let all = [base, ours, theirs];
    if all.iter().any(|it| it.mode.kind() != ours.mode.kind()) {
        return Ok(range::merge_whole(sides));
    }
    // Each bit that the series changed goes back, and the others stay as they are.
    let changed = base.mode.0 ^ theirs.mode.0;
    let mode = FileMode(ours.mode.0 & !changed | theirs.mode.0 & changed);
    if let Some(content) = range::merge_whole(all.map(|it| it.content)) {
        return Ok(Some(Some(Version { mode, content })));
    }
    let text = |it: Version| lines::read(versions, Some(it)).filter(|_| it.mode.kind().is_file());
    let [Some(base), Some(ours), Some(theirs)] = all.map(text) else { return Ok(None) };
    let Some(text) = range::merge(&base, &ours, &theirs)? else { return Ok(None) };
    Ok(Some(Some(Version { mode, content: Some(versions.put(&text)?.into()) })))
}
