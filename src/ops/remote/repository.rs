//! The workspace's git repository, and which of its settings are the person's own.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::authorship::persons_settings;
use crate::git;
use crate::git::transport::{Setting, Settings, url};
use crate::policy::Zone;
use crate::sandbox::Spec;
use crate::tree::Tree;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

const LARGEST_CONFIG: u64 = 4 << 20;

pub struct Repository {
    pub workspace: Arc<Workspace>,
    /// The root of the worktree that holds the workspace.
    pub toplevel: PathBuf,
    pub common_dir: PathBuf,
    /// The workspace's root, and then the main worktree's if that is another.
    trees: Vec<PathBuf>,
    /// All the directories in which a run can write.
    writable: Vec<PathBuf>,
}

impl Repository {
    /// The repository that the workspace is in, if any.
    pub fn of(workspace: &Arc<Workspace>) -> Result<Option<Self>> {
        let site = &workspace.site;
        let Some(toplevel) = git::toplevel(&site.root) else { return Ok(None) };
        let Some(common_dir) = git::common_dir(&toplevel) else { return Ok(None) };
        let mut trees = vec![site.root.clone()];
        trees.extend(site.worktree.iter().map(|(_, main)| main.clone()));
        let opened = &workspace.context()?.state.policy.sandbox.writable;
        let mut writable = Spec::expand_paths(opened, &site.root)?;
        writable.push(site.store.home().path().to_owned());
        writable.extend(trees.iter().chain([&common_dir]).cloned());
        writable.extend(writable.clone().iter().filter_map(|path| path.canonicalize().ok()));
        Ok(Some(Self { workspace: workspace.clone(), toplevel, common_dir, trees, writable }))
    }

    /// Whether a run can change what a path leads to.
    pub(super) fn is_writable(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| self.writable.iter().any(|dir| path.starts_with(dir));
        path.is_relative()
            || is_inside(path)
            || path.ancestors().filter_map(|at| at.canonicalize().ok()).any(|at| is_inside(&at))
    }

    /// Whether a command line, or a list of paths, names something in the workspace.
    fn is_named_in(&self, text: &str) -> bool {
        let ends_name = |rest: &str| rest.chars().next().is_none_or(|c| "/:;,'\" ".contains(c));
        self.trees.iter().any(|tree| text.split(&*tree.to_string_lossy()).skip(1).any(ends_name))
    }

    /// This process's environment, less all that would lead a program to a run's files.
    pub(super) fn environment(&self) -> Vec<(OsString, OsString)> {
        let clean = |(name, value): (OsString, OsString)| {
            if name != "PATH" {
                return (!self.is_named_in(&value.to_string_lossy())).then_some((name, value));
            }
            let dirs = std::env::split_paths(&value).filter(|dir| !self.is_writable(dir));
            Some((name, std::env::join_paths(dirs).ok()?))
        };
        std::env::vars_os().filter_map(clean).collect()
    }

    /// The person's settings in the workspace's own worktree.
    pub fn settings(&self) -> Result<Settings> {
        self.settings_in(&self.toplevel.join(".git"))
    }

    /// The settings that apply in a worktree's or a submodule's git directory, less those that a
    /// session wrote or included, or that name a file of the workspace.
    pub(super) fn settings_in(&self, git_dir: &Path) -> Result<Settings> {
        let Settings(mut all) = Settings::of_repository(git_dir)?;
        for file in all.iter_mut().filter_map(|setting| setting.file.as_mut()) {
            *file = url::absolute(&file.to_string_lossy(), Path::new("/")).into();
        }
        // A `commondir` file can make any directory stand for another project's repository.
        let own_config = all.iter().find(|it| it.is_local).and_then(|it| it.file.as_ref());
        if !own_config.is_some_and(|file| file.starts_with(&self.common_dir)) {
            all.retain(|it| !it.is_local);
        }

        let mut by_file = HashMap::new();
        for file in all.iter().filter_map(|it| it.file.clone()) {
            if let Entry::Vacant(place) = by_file.entry(file) {
                let is_writable = self.is_writable(place.key());
                let persons =
                    is_writable.then(|| self.settings_of_file(place.key())).transpose()?;
                place.insert(persons);
            }
        }
        let is_persons = |setting: &Setting| {
            let persons = setting.file.as_ref().and_then(|file| by_file.get(file)?.as_ref());
            let is_same = |it: &Setting| it.key == setting.key && it.value == setting.value;
            persons.is_none_or(|persons| persons.0.iter().any(is_same))
        };
        let mut kept = Vec::new();
        let mut rest = all.iter().peekable();
        while let Some(setting) = rest.next() {
            if is_persons(setting) {
                kept.push(setting.clone());
            } else if setting.is_include() {
                let is_included = |it: &&Setting| it.is_local && it.file != setting.file;
                while rest.next_if(is_included).is_some() {}
            }
        }
        kept.retain(|it| it.key.starts_with("safe.") || !self.is_named_in(&it.value));
        Ok(Settings(kept))
    }

    /// The person's settings in a file that a run can write. Where the ledger would not show a
    /// run's changes, there are none.
    pub(super) fn settings_of_file(&self, file: &Path) -> Result<Settings> {
        // The ledger has the git directory as `.git`, also where that lies in a superproject's.
        let trees = self.trees.iter().map(|root| (root, ""));
        let mut dirs = [(&self.common_dir, ".git")].into_iter().chain(trees);
        let place = dirs.find_map(|(dir, name)| Some((dir, name, file.strip_prefix(dir).ok()?)));
        let Some((dir, name, below)) = place else { return Ok(Settings::default()) };
        let below = RelPath::new(below.as_os_str().as_encoded_bytes())?;
        let path = RelPath::ROOT.join(name).join(below.as_bytes());
        if self.workspace.context()?.state.policy.zone(&path, false) == Zone::Free {
            return Ok(Settings::default());
        }
        let text = Tree::open(dir)?.read(&below, LARGEST_CONFIG).unwrap_or_else(|cause| {
            log::debug!("cannot read {path}: {cause}");
            None
        });
        persons_settings(&self.workspace, &path, &text.unwrap_or_default())
    }
}
