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
use crate::workspace::{Locked, Workspace};

pub const CHECKLIST: &str = "checklist.md";

type Notes = BTreeMap<RelPath, Vec<u8>>;

impl Workspace {
    fn first_notes(&self, state: &State, standing: &Standing) -> Result<Notes> {
        let first = state.plans.get(&standing.task()).unwrap_or(standing).plan();
        let purpose = printable(first.purpose.split_whitespace().collect::<Vec<_>>().join(" "));
        let mut steps = plan::steps(&self.store().document(&first.id.0)?);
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
    pub fn note_paths(&self) -> Vec<RelPath> {
        let (top, mut paths) = (RelPath::ROOT.join(TASKS_DIRECTORY), Vec::new());
        for dir in self.children(&top) {
            paths.extend(self.children(&dir).into_iter().chain([dir]));
        }
        paths
    }

    fn children(&self, dir: &RelPath) -> Vec<RelPath> {
        self.tree.list(dir).unwrap_or_default().into_iter().map(|name| dir.join(name)).collect()
    }
}

impl Locked<'_> {
    /// Gives each open task its notes, and takes away those that an ended task never touched. Work
    /// goes on without notes, so a failure stops nothing; `doctor` reports it.
    pub(in crate::workspace) fn tend_notes(&self) {
        let (workspace, law) = (self.workspace, self.law());
        if law.fault.is_some() {
            return;
        }
        for standing in law.state.open_tasks(Timestamp::now()) {
            if workspace.tree.find(&standing.notes()).is_ok_and(|found| found.is_none()) {
                let _ = self.restore_notes(&law.state, standing);
            }
        }
        let top = RelPath::ROOT.join(TASKS_DIRECTORY);
        for dir in workspace.children(&top) {
            let task = String::from_utf8_lossy(dir.name()).parse().ok();
            let standing = task.and_then(|task| law.state.current(task));
            if let Some(standing) = standing.filter(|it| it.ending.is_some()) {
                let _ = self.clear_untouched_notes(&law.state, standing);
            }
        }
        let _ = workspace.tree.parent(&top).and_then(|own| own.remove(top.name(), true));
    }

    /// As the ledger last had them, and otherwise as they start.
    fn restore_notes(&self, state: &State, standing: &Standing) -> Result<()> {
        let (workspace, dir) = (self.workspace, standing.notes());
        let (tree, worktree) = (&workspace.tree, workspace.site.worktree_name());
        let mut notes = workspace.first_notes(state, standing)?;
        let index = workspace.indexed(self.end())?;
        let mut paths = index.existing_below(worktree.as_ref(), &dir)?;
        paths.extend(notes.keys().cloned());
        for path in paths {
            let Some(recorded) = index.last_recorded(worktree.as_ref(), &path)? else { continue };
            match recorded.version.and_then(|version| version.content) {
                Some(digest) => notes.insert(path, workspace.versions.read(&digest)?),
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

    fn clear_untouched_notes(&self, state: &State, standing: &Standing) -> Result<()> {
        let (workspace, dir) = (self.workspace, standing.notes());
        let (tree, worktree) = (&workspace.tree, workspace.site.worktree_name());
        if !workspace.indexed(self.end())?.existing_below(worktree.as_ref(), &dir)?.is_empty() {
            return Ok(());
        }
        let (first, paths) = (workspace.first_notes(state, standing)?, workspace.children(&dir));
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
