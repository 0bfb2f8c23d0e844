//! The directory of a task's notes: starting it from the plan, restoring it and clearing it away.
//!
//! What the notes start as follows from the plan alone, so it is the same in every clone and needs
//! no entry. Each change to them is recorded like any other.

use std::collections::BTreeMap;
use std::io::Write;

use jiff::Timestamp;
use rustix::fs::OFlags;

use crate::plan;
use crate::policy::TASKS_DIRECTORY;
use crate::state::{Standing, State};
use crate::tree::New;
use crate::types::{RelPath, Result, printable};
use crate::workspace::recording::{Ledger, Locked};
use crate::workspace::storage::Storage;
use crate::workspace::threads::health::OrLog;
use std::sync::Arc;

pub const CHECKLIST: &str = "checklist.md";

type Notes = BTreeMap<RelPath, Vec<u8>>;

fn report(doing: &str, standing: &Standing, result: Result<()>) {
    if let Err(error) = result {
        log::debug!("cannot {doing} {}: {error}", standing.notes());
    }
}

/// Looks after the directories of all tasks' notes.
pub struct TaskNotes {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
}

impl TaskNotes {
    pub(in crate::workspace) fn new(storage: &Arc<Storage>, ledger: &Arc<Ledger>) -> Self {
        Self { storage: storage.clone(), ledger: ledger.clone() }
    }

    /// The notes that a task starts with, made from its first plan.
    fn first_notes(&self, state: &State, standing: &Standing) -> Result<Notes> {
        let first = state.plans.get(&standing.task()).unwrap_or(standing).plan();
        let purpose = printable(first.purpose.split_whitespace().collect::<Vec<_>>().join(" "));
        let mut steps = plan::steps(&self.storage.store().document(&first.id.0)?);
        if steps.is_empty() {
            steps.push((false, purpose.clone()));
        }
        let item = |(done, text): &(bool, String)| {
            format!("- [{}] {text}\n", if *done { 'x' } else { ' ' })
        };
        let notes = [
            (
                "status.md",
                format!(
                    "# Status\n\n{purpose}\n\nWhere the work stands, for whoever goes on with it:\n"
                ),
            ),
            ("findings.md", "# Findings\n\nWhat was learned, and what was tried in vain:\n".into()),
            (CHECKLIST, format!("# Checklist\n\n{}", steps.iter().map(item).collect::<String>())),
        ];
        Ok(notes.map(|(name, text)| (standing.notes().join(name), text.into_bytes())).into())
    }

    /// What is in the tree below the directory of all notes, each directory after its files.
    pub fn paths(&self) -> Vec<RelPath> {
        let top = RelPath::ROOT.join(TASKS_DIRECTORY);
        let mut paths = Vec::new();
        for dir in self.children(&top) {
            paths.extend(self.children(&dir).into_iter().chain([dir]));
        }
        paths
    }

    fn children(&self, dir: &RelPath) -> Vec<RelPath> {
        let names = self.storage.tree.list(dir).or_log(format_args!("list {dir}"));
        names.into_iter().flatten().map(|name| dir.join(name)).collect()
    }

    /// Restores each open task's missing notes, and removes those that an ended task never touched.
    /// A failure stops nothing; `doctor` reports it.
    pub(super) fn tend(&self, locked: &Locked) {
        let context = locked.context();
        if context.fault.is_some() {
            return;
        }
        for standing in context.state.open_tasks(Timestamp::now()) {
            if self.storage.tree.find(&standing.notes()).is_ok_and(|found| found.is_none()) {
                report("restore", standing, self.restore(locked, standing));
            }
        }
        let top = RelPath::ROOT.join(TASKS_DIRECTORY);
        for dir in self.children(&top) {
            let task = String::from_utf8_lossy(dir.name()).parse().ok();
            let standing = task.and_then(|task| context.state.current(task));
            if let Some(standing) = standing.filter(|it| it.ending.is_some()) {
                report("clear away", standing, self.clear_untouched(locked, standing));
            }
        }
        // This succeeds only once the last task's notes are gone.
        if let Err(error) =
            self.storage.tree.parent(&top).and_then(|own| own.remove(top.name(), true))
        {
            log::trace!("{top} stays: {error}");
        }
    }

    /// Writes a task's notes as the ledger last had them, and otherwise as they start.
    fn restore(&self, locked: &Locked, standing: &Standing) -> Result<()> {
        let dir = standing.notes();
        let tree = &self.storage.tree;
        let worktree = self.storage.site.worktree_name();
        let mut notes = self.first_notes(&locked.context().state, standing)?;
        let index = self.ledger.indexed(locked.end())?;
        let mut paths = index.existing_below(worktree.as_ref(), &dir)?;
        paths.extend(notes.keys().cloned());
        for path in paths {
            let Some(recorded) = index.last_recorded(worktree.as_ref(), &path)? else { continue };
            match recorded.version.and_then(|version| version.content) {
                Some(digest) => notes.insert(path, self.storage.versions.read(&digest)?),
                None => notes.remove(&path),
            };
        }
        drop(index);

        let owner = tree.stat(&RelPath::ROOT)?.owner;
        for dir in [dir.parent().parent(), dir.parent(), dir] {
            if tree.find(&dir)?.is_none() {
                tree.parent(&dir)?.make(dir.name(), &New::Dir { mode: 0o755 }, owner)?;
            }
        }
        for (path, text) in notes {
            tree.parent(&path)?
                .create(path.name(), OFlags::WRONLY, 0o644, owner)?
                .write_all(&text)?;
        }
        Ok(())
    }

    fn clear_untouched(&self, locked: &Locked, standing: &Standing) -> Result<()> {
        let dir = standing.notes();
        let tree = &self.storage.tree;
        let worktree = self.storage.site.worktree_name();
        if !self.ledger.indexed(locked.end())?.existing_below(worktree.as_ref(), &dir)?.is_empty() {
            return Ok(());
        }
        let first = self.first_notes(&locked.context().state, standing)?;
        let paths = self.children(&dir);
        let is_untouched = |path: &RelPath| {
            first.get(path).is_some_and(|text| {
                tree.read(path, text.len() as u64 + 1).is_ok_and(|now| now.as_ref() == Some(text))
            })
        };
        if paths.iter().all(is_untouched) {
            paths.iter().try_for_each(|path| tree.dir(&dir)?.remove(path.name(), false))?;
            tree.parent(&dir)?.remove(dir.name(), true)?;
        }
        Ok(())
    }
}
