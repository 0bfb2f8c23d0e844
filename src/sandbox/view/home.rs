//! What is shown of the home directory: tools and their settings, and no projects or documents.

use std::fs;
use std::path::{Path, PathBuf};

use super::View;
use crate::sandbox::catalog;
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;
use crate::sandbox::paths::{entries, name, shown};
use crate::sandbox::scratch::Use;
use crate::types::{Error, Result};

/// The most entries of a home directory that can be shown, since each is a mount.
const MAX_HOME_ENTRIES: usize = 5000;
/// Past this many entries, files whose names have no leading dot are left out.
const CROWDED_HOME: usize = 500;

/// The names of the directories that hold an installation's programs.
const PROGRAM_DIRECTORIES: &[&str] = &[".bin", "bin", "condabin", "sbin", "shims"];
/// What lies beside such a directory in an installation.
const INSTALLED: &[&str] =
    &[".package-lock.json", "conda-meta", "lib", "lib64", "libexec", "packages", "pkg"];

impl View {
    /// Shows the home directory's dot entries, and with `whole` all. The directory itself is
    /// scratch, so that a tool can create its dot directory.
    pub(super) fn add_home(&mut self, env: &Environment, whole: bool) -> Result<()> {
        let (Some(home), Some(named)) = (self.home.clone(), env.path("HOME")) else {
            return Ok(());
        };
        if catalog::SCRATCH.iter().any(|(scratch, _)| home == Path::new(scratch)) {
            return Ok(());
        }
        let mut found = entries(&home);
        let is_crowded = found.len() > CROWDED_HOME;
        found.retain(|path| match name(path).starts_with('.') {
            true => true,
            false if whole => !is_crowded || path.is_dir(),
            // A link shows nothing by itself, and may be on the way to what is shown.
            false => !is_crowded && path.is_symlink(),
        });
        if found.len() > MAX_HOME_ENTRIES {
            return Err(Error::Failed(format!(
                "{} has {} directories and dot files, and the sandbox can show {MAX_HOME_ENTRIES}\n  \
                 Move some into a directory of their own.",
                shown(&home),
                found.len()
            )));
        }
        self.place(&named, home.clone(), Rule::Scratch(Use::Data));
        found.iter().for_each(|entry| self.mirror(entry));
        found.retain(|entry| name(entry).starts_with('.'));
        for entry in found.iter().chain(&entries(&home.join(".config"))) {
            self.follow(entry);
        }
        Ok(())
    }

    /// Shows the installations in the home directory that PATH and tools' variables lead to.
    pub(super) fn add_installations(&mut self, env: &Environment, command: Option<&Path>) {
        let Some(home) = self.home.clone() else { return };
        for directory in env.search_path() {
            let is_in_home = directory.canonicalize().is_ok_and(|real| real.starts_with(&home));
            if !is_in_home || !self.trusts(&directory) {
                continue;
            }
            self.add_installation(&directory);
            for program in links_in(&directory) {
                self.add_program(&program);
            }
        }
        command.into_iter().for_each(|program| self.add_program(program));
        for path in catalog::TOOL_VARIABLES.iter().filter_map(|variable| env.path(variable)) {
            self.reveal_in_home(&path);
        }
    }

    /// Shows a program, and its installation if it is a part of one.
    fn add_program(&mut self, program: &Path) {
        let Ok(real) = program.canonicalize() else { return };
        if !self.layout.is_vacant(&real) || !self.trusts(program) {
            return;
        }
        if let Some(directory) = real.parent().filter(|dir| is_for_programs(dir)) {
            self.add_installation(directory);
        }
        self.reveal_in_home(&real);
    }

    /// Shows a directory of programs, and the one above it if that holds their libraries.
    fn add_installation(&mut self, programs: &Path) {
        let is_installation = |top: &&Path| INSTALLED.iter().any(|name| top.join(name).exists());
        if let Some(top) = programs.parent().filter(|_| is_for_programs(programs)) {
            Some(top).filter(is_installation).into_iter().for_each(|top| self.reveal_in_home(top));
        }
        self.reveal_in_home(programs);
    }

    /// Shows what a link among the settings leads to, as into a repository of dot files.
    pub(super) fn follow(&mut self, path: &Path) {
        if path.is_symlink() {
            self.reveal_in_home(path);
        }
    }

    /// Shows a path if it is out of sight only because it lies in the home directory.
    pub(super) fn reveal_in_home(&mut self, named: &Path) {
        let Ok(path) = named.canonicalize() else { return };
        if self.layout.nearest(&path).map(|(at, _)| at) == self.home.as_deref() {
            self.reveal(named);
        }
    }

    /// Shows a path that lies in a vacant directory. What is mounted below it stays.
    pub(super) fn reveal(&mut self, named: &Path) {
        let Ok(path) = named.canonicalize() else { return };
        let is_own_rule = self.layout.nearest(&path).is_some_and(|(at, _)| at == path);
        if !self.trusts(named) || !(path.is_dir() || path.is_file()) {
            return;
        }
        if self.layout.is_vacant(&path) && !is_own_rule {
            self.layout.show(&path);
            self.revealed.push(path.clone());
        }
        self.link(named, &path);
    }
}

fn is_for_programs(directory: &Path) -> bool {
    PROGRAM_DIRECTORIES.contains(&name(directory).as_str())
}

pub(super) fn links_in(directory: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    let links = all.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| link.path()).collect()
}
