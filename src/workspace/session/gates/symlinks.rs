//! A new governed symlink may not point at content that no gate has seen.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::outputs::Outputs;
use crate::inspect;
use crate::policy::TASKS_DIRECTORY;
use crate::types::{Code, Content, Refusal, RelPath};
use crate::workspace::Workspace;
use crate::workspace::session::view::View;
use crate::workspace::session::zones::Zones;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(PartialEq, Eq)]
enum Target {
    Inside(RelPath),
    Outside(PathBuf),
    /// It depends on what other names become.
    Unknown,
}

/// Follows symlinks as the session shows them.
pub struct Resolver<'a> {
    pub workspace: &'a Workspace,
    pub zones: &'a Zones,
    pub view: &'a View,
    pub outputs: &'a Outputs,
}

impl Resolver<'_> {
    /// The refusal of a symlink at `path` with this text, if it leads to ungated content. One that
    /// has `moved` from another path may go on pointing where it did.
    pub fn objection(
        &self,
        path: &RelPath,
        text: &[u8],
        moved: Option<&RelPath>,
    ) -> Option<Refusal> {
        let target = self.resolve(path, text);
        let is_free = |at: &RelPath| {
            [FileType::RegularFile, FileType::Directory].into_iter().any(|kind| {
                let could_be = self
                    .workspace
                    .tree
                    .find(at)
                    .ok()
                    .flatten()
                    .is_none_or(|it| it.is_dir() == kind.is_dir());
                let file = if kind.is_dir() { &at.join("any") } else { at };
                could_be
                    && (self.zones.is_free(at, kind)
                        || self.outputs.contains(file, FileType::RegularFile))
            })
        };
        let is_temporary = |at: &RelPath| {
            self.zones.policy().temporary(at, true, &|_| true).is_some()
                && self.workspace.tree.find(at).is_ok_and(|it| it.is_none())
        };
        // A task's notes are outside all scopes and phases.
        let leads_to_notes = |at: &RelPath| {
            let at = self.zones.split(at).1;
            let notes = RelPath::ROOT.join(TASKS_DIRECTORY);
            at.is_within(&notes) || !at.is_root() && notes.is_within(&at)
        };
        let is_ungated = |target: &Target| match target {
            Target::Inside(at) => is_free(at) || is_temporary(at) || leads_to_notes(at),
            _ => true,
        };
        let as_before = |from| {
            let before = self.resolve(from, text);
            // A link that moves along with the free directory that it points into.
            before == target
                || matches!((&before, &target), (Target::Inside(_), Target::Inside(_)))
                    && is_ungated(&before)
        };
        if !is_ungated(&target) {
            return self.disguise(path, text).filter(|_| {
                moved.is_none_or(|from| {
                    from.name() != path.name() || self.disguise(from, text).is_none()
                })
            });
        }
        if moved.is_some_and(as_before) {
            return None;
        }
        let reason = match target {
            Target::Inside(at) if leads_to_notes(&at) => format!(
                "The symlink would point at {at}, and a task's notes can change in any phase."
            ),
            Target::Inside(at) => format!(
                "The symlink would point at {at}, which is in a free zone, ignored or temporary, so no gate sees the content."
            ),
            Target::Outside(_) => {
                "The symlink would point outside the workspace, where no gate sees the content."
                    .into()
            }
            Target::Unknown => {
                "Where the symlink points cannot be told, since it has `..` after a name.".into()
            }
        };
        let hint = "Copy the file instead, or point at a governed path.";
        Some(Refusal::new(Code::OutOfScope, reason, hint).at(path))
    }

    /// The refusal of a symlink that names as code a file which is not judged as that code.
    fn disguise(&self, path: &RelPath, text: &[u8]) -> Option<Refusal> {
        let Target::Inside(end) = self.resolve(path, text) else { return None };
        // The next name may be another link, and can then be pointed at anything that it could be.
        let next = Path::new(OsStr::from_bytes(text)).file_name();
        let next = next.map(|name| end.parent().join(name.as_bytes()));
        let at = [end].into_iter().chain(next).find(|at| inspect::escapes_rules(path, at))?;
        let reason = format!(
            "The symlink would point at {at}, whose content is not judged by the rules for the link's name."
        );
        let hint = "Copy the file instead, or point at one of the same kind.";
        Some(Refusal::new(Code::OutOfScope, reason, hint).at(path))
    }

    /// The target of the real or held symlink at a path. It takes no file's lock.
    fn read_link(&self, path: &RelPath) -> Option<Vec<u8>> {
        match self.view.held_image(path).ok()? {
            Some(image) if image.stat.is_link() => {
                Some(image.body().read(0, usize::MAX).ok()?.into())
            }
            Some(_) => None,
            None => self.workspace.tree.read_link(path).ok(),
        }
    }

    /// Where a symlink at `link` with this text leads, through the symlinks that exist now.
    fn resolve(&self, link: &RelPath, text: &[u8]) -> Target {
        let mut at = link.parent();
        let mut text = text.to_vec();
        let mut rest = VecDeque::<Vec<u8>>::new();
        for _ in 0..MOST_LINKS {
            let mut path = Path::new(OsStr::from_bytes(&text));
            if path.is_absolute() {
                let Some(inside) =
                    self.zones.roots().iter().find_map(|root| path.strip_prefix(root).ok())
                else {
                    return Target::Outside(path.to_owned());
                };
                (at, path) = (RelPath::ROOT, inside);
            }
            let mut names = Vec::new();
            for component in path.components() {
                match component {
                    Component::Normal(name) => names.push(name.as_bytes().to_vec()),
                    Component::ParentDir if !names.is_empty() => return Target::Unknown,
                    Component::ParentDir if at.is_root() => {
                        return Target::Outside(link.parent().as_path().join(path));
                    }
                    Component::ParentDir => at = at.parent(),
                    _ => {}
                }
            }
            names.into_iter().rev().for_each(|name| rest.push_front(name));
            text = loop {
                let Some(name) = rest.pop_front() else { return Target::Inside(at) };
                let next = at.join(name);
                // A link in a free zone can be pointed elsewhere at any time.
                if self.zones.is_free(&next, FileType::Symlink) {
                    return Target::Inside(next);
                }
                match self.read_link(&next) {
                    Some(_) if self.outputs.contains(&next, FileType::Symlink) => {
                        return Target::Inside(next);
                    }
                    Some(text) if next != *link => break text,
                    _ => at = next,
                }
            };
        }
        // A loop leads to no content.
        Target::Inside(link.clone())
    }
}
