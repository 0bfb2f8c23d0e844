//! Fills the sandbox's own lasting directories from outside.
//!
//! An earlier or concurrent command controls what they hold, so nothing here follows a link in one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::cargo;
use super::catalog;
use super::layout::Rule;
use super::login::Login;
use super::paths::{create, entries, modified, replace, shown};
use super::view::View;
use crate::types::tool_dir::Tool;
use crate::types::{Context, Result};

/// Makes the private directories and their mount points, and copies in what the tools need.
pub fn prepare(view: &View, projects: &[&Path]) -> Result<Vec<Login>> {
    for (path, rule) in view.layout.rules() {
        if let Rule::Private(source) = rule {
            create(source).context(format!("cannot create {}", shown(source)))?;
        }
        if let Some((top, place)) = view.layout.in_private(path) {
            let made = PrivateDir { top, view }.mount_point(place, path, rule);
            made.context(format!("cannot prepare {}", shown(&top.join(place))))?;
        }
    }
    let mut logins = Vec::new();
    for (tool, real) in &view.tools {
        let Some(Rule::Private(top)) = view.layout.rule(real) else { continue };
        let found = PrivateDir { top, view }.fill(tool, real, projects);
        logins.extend(found.context(format!(
            "cannot copy from {} to {}",
            shown(real),
            shown(top)
        ))?);
    }
    Ok(logins)
}

/// One tool's lasting directory in the sandbox's state.
struct PrivateDir<'a> {
    top: &'a Path,
    view: &'a View,
}

impl PrivateDir<'_> {
    /// Copies in a tool's settings and packages from `real`, and returns its logins.
    fn fill(&self, tool: &Tool, real: &Path, projects: &[&Path]) -> io::Result<Vec<Login>> {
        let mut logins = Vec::new();
        for name in tool.copied.iter().chain(&tool.login).chain(tool.renewed) {
            let link = Rule::Link(real.join(name));
            let beside = self.view.home.as_ref().map(|home| home.join(name));
            let beside = beside.filter(|path| self.view.layout.rule(path) == Some(&link));
            let original = beside.unwrap_or_else(|| real.join(name));
            if self.is_withheld(&original) {
                // It may have been copied before the policy hid it.
                self.make_parents(name.as_ref())?.remove()?;
            } else if tool.copied.contains(name) {
                self.copy_in(&original, name.as_ref())?;
            } else if self.view.trusts(&original) {
                let share = if tool.login == Some(name) { Login::whole } else { Login::renewed };
                logins.push(share(original, self.top, name));
            }
        }
        if tool.name == catalog::CARGO.name {
            for place in projects.iter().flat_map(|project| cargo::locked_files(real, project)) {
                self.copy_in(&real.join(&place), place.as_ref())?;
            }
        }
        Ok(logins)
    }

    fn is_withheld(&self, real: &Path) -> bool {
        let target = real.canonicalize().unwrap_or_else(|_| real.to_owned());
        self.view.withheld.iter().any(|path| target.starts_with(path))
    }

    /// Makes the directories that lead to `place`, in place of whatever else is there.
    fn make_parents(&self, place: &Path) -> io::Result<Entry> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut parts = place.iter();
        let top = rustix::fs::open(self.top, flags, Mode::empty())?;
        let mut entry = Entry::new(top, parts.next().unwrap_or_default());
        for part in parts {
            entry.make_directory()?;
            entry = Entry::new(rustix::fs::open(&entry.path, flags, Mode::empty())?, part);
        }
        Ok(entry)
    }

    /// Makes the file, directory or link that `rule` needs at `place`. bubblewrap would follow
    /// links as it made them, with the whole host in reach.
    fn mount_point(&self, place: &Path, real: &Path, rule: &Rule) -> io::Result<()> {
        let entry = self.make_parents(place)?;
        match rule {
            Rule::Link(target) if entry.path.read_link().is_ok_and(|old| old == *target) => Ok(()),
            Rule::Link(target) => {
                entry.remove().and_then(|()| ignore_existing(symlink(target, &entry.path)))
            }
            _ if real.exists() && !real.is_dir() => {
                if entry.path.symlink_metadata().is_ok_and(|found| found.is_file()) {
                    return Ok(());
                }
                entry
                    .remove()
                    .and_then(|()| ignore_existing(File::create_new(&entry.path).map(drop)))
            }
            _ => entry.make_directory(),
        }
    }

    /// Copies the files at or below `real` that are newer than those at `place`.
    fn copy_in(&self, real: &Path, place: &Path) -> io::Result<()> {
        let Ok(found) = real.metadata() else { return Ok(()) };
        if found.is_dir() {
            return entries(real).iter().try_for_each(|child| {
                let place = place.join(child.file_name().unwrap_or_default());
                match child.read_link() {
                    // It could lead back up, or to a key.
                    Ok(target) => self.mount_point(&place, child, &Rule::Link(real.join(target))),
                    Err(_) => self.copy_in(child, &place),
                }
            });
        }
        let changed = found.modified()?;
        if !found.is_file()
            || modified(&self.top.join(place)) >= Some(changed)
            || self.is_withheld(real)
            || !self.view.trusts(real)
        {
            return Ok(());
        }
        let entry = self.make_parents(place)?;
        if entry.path.symlink_metadata().is_ok_and(|old| old.is_dir()) {
            entry.remove()?;
        }
        replace(&entry.path, &mut File::open(real)?, changed)?.set_permissions(found.permissions())
    }
}

/// A name in an open directory. Its path leads there whatever is renamed meanwhile.
struct Entry {
    path: PathBuf,
    _directory: OwnedFd,
}

impl Entry {
    fn new(directory: OwnedFd, name: &OsStr) -> Self {
        let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
        Self { path, _directory: directory }
    }

    fn remove(&self) -> io::Result<()> {
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&self.path),
            Ok(_) => fs::remove_file(&self.path),
            Err(_) => Ok(()),
        }
    }

    fn make_directory(&self) -> io::Result<()> {
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) => fs::remove_file(&self.path)?,
            Err(_) => {}
        }
        ignore_existing(fs::create_dir(&self.path))
    }
}

/// Takes "already exists" for success, since a run that starts at the same moment makes the same
/// entries.
fn ignore_existing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Ok(()),
        _ => Err(error),
    })
}
