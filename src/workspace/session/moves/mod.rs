//! Renaming real files. What is open or temporary at the old path goes along.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustix::fs::RenameFlags;

use super::holds::{Transaction, Until};
use super::landing::HeldLander;
use super::open_file::{FileGuard, Name};
use super::parts::Parts;
use super::refusal::Operation;
use super::save::Endings;
use super::temporary::Temporaries;
use super::view::View;
use crate::types::{RelPath, Result};
use crate::workspace::commit::outdated;

pub struct Moves {
    view: Arc<View>,
    held: Arc<HeldLander>,
    temporaries: Arc<Temporaries>,
    endings: Arc<Endings>,
    planner: plan::Planner,
}

impl Moves {
    pub fn new(parts: &Parts) -> Self {
        let Parts { view, held, temporaries, endings, .. } = parts.clone();
        Self { view, held, temporaries, endings, planner: plan::Planner::new(parts) }
    }

    /// Renames a real file or directory, with the open files below it. It lands at once even in a
    /// git `step`, since git goes on to use the new path. A dropped step renames it back.
    pub fn rename(
        &self,
        op: &mut Operation,
        from: &RelPath,
        to: &RelPath,
        flags: RenameFlags,
        step: Option<&Arc<Transaction>>,
    ) -> Result<()> {
        let files = &self.view.files;
        let holds = &self.view.holds;
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        // Each entry that is involved, and where it goes.
        let mut goes_to = BTreeMap::from([(to.clone(), None)]);
        let mut placeholders = Vec::new();
        let mut held = vec![from.clone(), to.clone()];
        for (old, new) in [(from, to), (to, from)].into_iter().take(1 + usize::from(is_exchange)) {
            let moved = |path: &RelPath| new.join(path.relative_to(old).unwrap_or_default());
            goes_to.extend(
                files
                    .below(old)
                    .into_iter()
                    .chain([old.clone()])
                    .map(|it| (it.clone(), Some(moved(&it)))),
            );
            for (path, hold) in holds.below(old) {
                match hold.until {
                    Until::Needed => placeholders.push((moved(&path), path)),
                    Until::Commit(_) | Until::Review(_) => held.push(path),
                }
            }
        }
        self.endings.settle(op, &mut files.enter(to))?;
        let mut entries: Vec<(FileGuard, _)> =
            goes_to.into_iter().map(|(path, new)| (files.enter(&path), new)).collect();
        for (file, new) in &mut entries {
            // A file that is renamed while it is being written lands first, as at an `fsync`.
            if new.is_some() {
                self.endings.finish(op, file, None)
            } else {
                self.endings.settle_now(op, file)
            }?;
        }
        if entries.iter().any(|(file, _)| file.name != Name::Current) {
            return Err(outdated());
        }
        held.extend(holds.below(to).into_iter().map(|(path, _)| path));
        held.retain(|path| {
            path == from
                || path == to
                || holds.get(path).is_some_and(|it| it.transaction().is_some())
        });
        self.held.land_early(op, &held)?;
        self.planner.rename(op, from, to, flags, step.is_some())?;

        if let Some(step) = step {
            step.note_rename(from, to);
        }
        for (new, old) in placeholders {
            holds.remove(&old).map(|held| holds.insert(&new, (*held).clone())).transpose()?;
        }
        let mut replaced =
            entries.extract_if(.., |(_, new)| new.is_none()).next().map(|(file, _)| file);
        if let Some(replaced) = &mut replaced {
            self.temporaries.forget_file(op.caller, replaced)?;
        }
        for (file, new) in &mut entries {
            let new = new.take().unwrap_or_default();
            self.temporaries.forget_file(op.caller, file)?;
            file.move_to(&new, replaced.as_mut().filter(|_| new == *to));
            self.temporaries.close(op.caller, file, false)?;
        }
        Ok(())
    }
}
