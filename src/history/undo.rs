//! What an undo would do, and what later work that would cost.

use std::collections::{BTreeMap, BTreeSet};

use crate::git;
use crate::ledger::{Entry, FileMode, Filter, Outcome, Step, Tool, Version, net_steps};
use crate::policy::Zone;
use crate::types::{Error, InputError, PlanId, RelPath, Result};
use crate::workspace::{Kept, Recorded, Reversal, Snapshot, Workspace};

pub enum Target {
    /// The newest session that changed anything.
    Last,
    Session(String),
    /// With the plans that it replaced or that replaced it.
    Plan(PlanId),
    Entry(u64),
    /// All that has happened to its task's files since.
    Checkpoint(Box<Recorded>),
    /// What the newest session to change it, or anything below it, did there.
    Path(RelPath),
}

pub struct Preview {
    /// What is undone, in words.
    pub subject: String,
    pub reversal: Reversal,
    /// The paths that someone else has changed since, or in between.
    pub later_work: BTreeSet<RelPath>,
}

/// A path's version before all that is undone, and after it.
struct Span {
    first: Option<Version>,
    /// `None` where that is not known, or something else came in between.
    last: Option<Option<Version>>,
}

fn is_dir(version: Option<Version>) -> bool {
    version.is_some_and(Version::is_dir)
}

fn changes(workspace: &Workspace, filter: Filter) -> Result<Vec<Entry>> {
    let mut entries = workspace.entries(&Filter { result: Some(Outcome::Ok), ..filter })?;
    let worktree = workspace.site.worktree_name();
    entries.retain(|it| it.landed() && it.worktree == worktree && it.steps().next().is_some());
    Ok(entries)
}

/// A plan's changes, with the undos that took any of them back or made them again.
pub fn with_undos(workspace: &Workspace, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    let Some(since) = entries.iter().map(|it| it.timestamp).min() else { return Ok(entries) };
    let undos = Filter { tool: Some(Tool::Revert), since: Some(since), ..Filter::default() };
    entries.extend(workspace.entries(&undos)?.into_iter().filter(Entry::landed));
    let mut entries = in_order(entries);

    // Such an undo leads from where the plan left a path to where the plan has had it.
    let mut held = BTreeMap::<_, Vec<Option<Version>>>::new();
    entries.retain(|entry| {
        entry.steps().all(|Step { path, before, after }| {
            let versions = held.entry((entry.worktree.clone(), path)).or_default();
            let same = |a: &Option<Version>, b| workspace.versions.same(*a, b);
            let counts = entry.tool != Tool::Revert
                || versions.last().is_some_and(|last| same(last, before))
                    && versions.iter().any(|earlier| same(earlier, after));
            if counts {
                versions.extend([before, after]);
            }
            counts
        })
    });
    Ok(entries)
}

/// Each device's entries by their numbers, and one device's among another's by the clock.
fn in_order(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by_key(|entry| entry.seq);
    let mut latest = BTreeMap::new();
    let timed = entries.into_iter().map(|entry| {
        let time = latest.entry(entry.device.clone()).or_insert(entry.timestamp);
        *time = entry.timestamp.max(*time);
        (*time, entry)
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|(time, _)| *time);
    timed.into_iter().map(|(_, entry)| entry).collect()
}

fn newest_change(workspace: &Workspace, path: Option<&RelPath>) -> Result<Option<Entry>> {
    const PAGE: usize = 256;
    let mut filter = Filter { path: path.cloned(), last: Some(PAGE), ..Filter::default() };
    loop {
        let oldest = workspace.entries(&filter)?.first().map(|entry| entry.seq);
        let page = Filter { after_seq: oldest.map(|seq| seq - 1), ..filter.clone() };
        match changes(workspace, page)?.pop() {
            None if oldest.is_some() => filter.before_seq = oldest,
            found => return Ok(found),
        }
    }
}

fn gits_files(workspace: &Workspace, session: &str) -> Result<BTreeMap<RelPath, Kept>> {
    let mut kept = workspace.kept_by(session)?;
    kept.retain(|_, kept| kept.worktree == workspace.site.worktree_name());
    Ok(kept)
}

/// Whether a session's changes to git's own files amount to anything.
pub fn changed_git(workspace: &Workspace, session: &str) -> Result<bool> {
    for (path, kept) in gits_files(workspace, session)? {
        // Whether an object is still there is not noted, and a `git status` is no work.
        let after = match kept.after == Some(kept.before) {
            true => workspace.version_at(&path)?.is_some().then_some(kept.before).flatten(),
            false => kept.after.flatten(),
        };
        if !is_alike(workspace, &path, kept.before, after)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The newest session that changed a file or the repository.
pub fn last_session(workspace: &Workspace) -> Result<String> {
    let change = newest_change(workspace, None)?;
    for (time, session) in workspace.git_sessions()? {
        if change.as_ref().is_some_and(|it| it.timestamp > time) {
            break;
        }
        if changed_git(workspace, &session)? {
            return Ok(session);
        }
    }
    change.map(|it| it.session).ok_or_else(|| Error::input("no session has changed anything"))
}

/// Git rewrites its index whenever it looks at the tree, so there only what is staged counts.
fn is_alike(
    workspace: &Workspace,
    path: &RelPath,
    a: Option<Version>,
    b: Option<Version>,
) -> Result<bool> {
    if workspace.versions.same(a, b) {
        return Ok(true);
    }
    if path.name() != b"index" || !path.is_gits() {
        return Ok(false);
    }
    if let Some(found) = Snapshot::take(&workspace.tree, path)? {
        found.store(&workspace.versions)?;
    }
    let staged = |version: Option<Version>| {
        git::range::staged_in(
            &workspace.tree.via(),
            &workspace.versions.read(&version?.content?).ok()?,
        )
    };
    Ok(staged(a).is_some_and(|a| Some(a) == staged(b)))
}

pub fn preview(workspace: &Workspace, target: &Target) -> Result<Preview> {
    let all = Filter::default();
    let (subject, filter, session) = match target {
        Target::Last => return preview(workspace, &Target::Session(last_session(workspace)?)),
        Target::Session(id) => {
            (format!("session {id}"), Filter { session: Some(id.clone()), ..all }, Some(id))
        }
        Target::Plan(id) => {
            let plans = workspace.law()?.state.lineage(*id);
            (format!("plan {}", id.short()), Filter { plans, ..all }, None)
        }
        Target::Checkpoint(recorded) => return since_checkpoint(workspace, recorded),
        Target::Entry(seq) => (format!("entry {seq}"), Filter::entry(*seq), None),
        Target::Path(path) => {
            let newest = newest_change(workspace, Some(path))?;
            let newest =
                newest.ok_or_else(|| Error::input(format!("no change to {path} is recorded")))?;
            let subject = format!("what session {} did to {path}", newest.session);
            (
                subject,
                Filter { session: Some(newest.session), path: Some(path.clone()), ..all },
                None,
            )
        }
    };
    let mut entries = changes(workspace, filter)?;
    if let Target::Entry(seq) = target {
        let entry = entries.first().ok_or_else(|| {
            InputError::new(format!("entry {seq} is not a change to this worktree"))
                .hint("See `kaizafs log`.")
        })?;
        // A directory's move goes on in an entry for each file in it.
        if entry.tool == Tool::Rename && is_dir(entry.new_version()) {
            let (session, from) = (Some(entry.session.clone()), entry.from.clone());
            let time = entry.timestamp;
            let below = changes(
                workspace,
                Filter { session, path: from, after_seq: Some(*seq), ..Filter::default() },
            )?;
            entries.extend(
                below.into_iter().take_while(|it| it.timestamp == time && it.from.is_some()),
            );
        }
    }

    let mut spans = spans(workspace, &entries);
    for (path, kept) in session.map(|id| gits_files(workspace, id)).transpose()?.unwrap_or_default()
    {
        spans.entry(path).or_insert(Span { first: kept.before, last: kept.after });
    }
    reversing(workspace, subject, spans, &entries)
}

fn spans(workspace: &Workspace, entries: &[Entry]) -> BTreeMap<RelPath, Span> {
    let mut spans = BTreeMap::new();
    for Step { path, before, after } in entries.iter().flat_map(Entry::steps) {
        let span = spans.entry(path).or_insert(Span { first: before, last: Some(before) });
        span.last = span.last.filter(|last| workspace.versions.same(*last, before)).map(|_| after);
    }
    spans
}

fn since_checkpoint(workspace: &Workspace, recorded: &Recorded) -> Result<Preview> {
    let (Recorded { id, entry, checkpoint }, versions) = (recorded, &workspace.versions);
    if entry.worktree != workspace.site.worktree_name() {
        return Err(Error::input(format!("checkpoint {} is of another worktree", id.short())));
    }
    let entries = workspace.task_changes(checkpoint.task, None)?;
    let (before, after) = entries.split_at(entries.partition_point(|it| it.seq < entry.seq));
    let mut spans = spans(workspace, after);
    // What others did to the task's files is later work, unless the checkpoint came after it.
    for Step { path, after: left, .. } in net_steps(before) {
        let (own, before_seq) = (Some(path.clone()), Some(entry.seq));
        let newest = Filter {
            path: own,
            result: Some(Outcome::Ok),
            before_seq,
            last: Some(1),
            ..Filter::default()
        };
        let newest = workspace
            .entries(&newest)?
            .pop()
            .filter(|it| it.worktree == entry.worktree && it.found_by().is_none());
        let held = newest.and_then(|it| it.steps().find(|step| step.path == path));
        let first = held.map_or(left, |step| step.after);
        let span = spans.entry(path).or_insert(Span { first, last: None });
        if !versions.same(span.first, first)
            || span.last.is_some_and(|last| versions.same(last, first))
        {
            *span = Span { first, last: None };
        }
    }
    reversing(workspace, format!("all since checkpoint {}", id.short()), spans, after)
}

fn reversing(
    workspace: &Workspace,
    subject: String,
    spans: BTreeMap<RelPath, Span>,
    entries: &[Entry],
) -> Result<Preview> {
    let (steps, later_work) = steps(workspace, spans)?;
    let moves = entries.iter().filter(|entry| is_dir(entry.new_version()));
    let mut origins = BTreeMap::<RelPath, RelPath>::new();
    for (from, to) in moves.filter_map(|entry| entry.from.clone().zip(entry.path.clone())) {
        let origin = origins.remove(&from).unwrap_or(from);
        origins.insert(to, origin);
    }
    Ok(Preview { subject, reversal: Reversal { steps, moved: origins }, later_work })
}

/// The steps after which these paths hold these stored versions, and the other paths that would cost.
pub fn steps_to(
    workspace: &Workspace,
    wanted: BTreeMap<RelPath, Option<Version>>,
) -> Result<(Vec<Step>, BTreeSet<RelPath>)> {
    let span = |(path, first)| {
        Ok((RelPath::clone(&path), Span { first, last: Some(workspace.version_at(&path)?) }))
    };
    steps(workspace, wanted.into_iter().map(span).collect::<Result<_>>()?)
}

fn steps(
    workspace: &Workspace,
    spans: BTreeMap<RelPath, Span>,
) -> Result<(Vec<Step>, BTreeSet<RelPath>)> {
    let (tree, policy) = (&workspace.tree, workspace.law()?.state.policy.clone());
    let (mut steps, mut later_work) = (BTreeMap::new(), BTreeSet::new());
    for (path, Span { first, last }) in spans {
        let now = workspace.version_at(&path)?;
        // Where the net change is none, later work is in nobody's way. What was removed of git's
        // objects is known only by looking.
        let is_free = policy.zone(&path, is_dir(first)) == Zone::Free;
        let is_object = is_free && git::range::is_object(&path);
        let undid_itself =
            last.is_some_and(|last| workspace.versions.same(first, last)) && !is_object;
        if undid_itself || is_alike(workspace, &path, first, now)? {
            continue;
        }
        let is_as_left = last.map(|last| is_alike(workspace, &path, last, now)).transpose()?;
        if is_as_left != Some(true) && !is_object && !(is_free && now.is_none()) {
            later_work.insert(path.clone());
        }
        let plain = |digest| {
            workspace.versions.get(&digest).map(|stored| stored.digest).map_err(|_| {
                let cause = format!("the store no longer has the earlier version of {path}");
                InputError::new(cause)
                    .hint("`kaizafs gc` drops those of old plans. Nothing was changed.")
            })
        };
        let content = first.and_then(|first| first.content).map(plain).transpose()?;
        let after = first.map(|first| Version { content, ..first });
        steps.insert(path.clone(), Step { path, before: now, after });
    }

    // What comes back needs its directories, and a file needs its name free of one.
    let mut wanted: Vec<_> = steps.values().filter(|step| step.after.is_some()).cloned().collect();
    while let Some(Step { path, before, after }) = wanted.pop() {
        let parent = path.parent();
        let has_home = match steps.get(&parent) {
            Some(step) => is_dir(step.after),
            None => tree.find(&parent)?.is_some_and(|dir| dir.is_dir()),
        };
        if !has_home {
            let directory = Version { mode: FileMode::DIRECTORY, content: None };
            let step = Step {
                before: workspace.version_at(&parent)?,
                after: Some(directory),
                path: parent,
            };
            later_work.extend(step.before.filter(|it| !it.is_dir()).map(|_| step.path.clone()));
            steps.insert(step.path.clone(), step.clone());
            wanted.push(step);
        }
        let mut dirs: Vec<_> =
            (is_dir(before) && !is_dir(after)).then_some(path).into_iter().collect();
        while let Some(dir) = dirs.pop() {
            for path in tree.list(&dir)?.into_iter().map(|name| dir.join(name)) {
                let before = workspace.version_at(&path)?;
                dirs.extend(is_dir(before).then(|| path.clone()));
                if !steps.contains_key(&path) && policy.zone(&path, is_dir(before)) != Zone::Free {
                    later_work.insert(path.clone());
                    steps.insert(path.clone(), Step { path, before, after: None });
                }
            }
        }
    }
    Ok((steps.into_values().collect(), later_work))
}
