//! What git inside needs in order to fetch and push through kaizafs.

use std::path::{Path, PathBuf};

use super::{PROGRAM, View};
use crate::sandbox::Spec;
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;
use crate::types::Result;

/// The variable by which a [`Spec`] names the directory to show at [`Spec::GIT_DIR`].
const SOURCE: &str = "KAIZA_GIT_DIR";

impl Spec {
    /// Where the running binary is found inside.
    pub const PROGRAM: &str = PROGRAM;
    /// Where git finds its config for remotes inside, and what has been fetched for it.
    pub const GIT_DIR: &str = "/run/kaizafs/git";

    /// Has a directory shown, read-only, at [`Self::GIT_DIR`].
    pub fn show_to_git(&mut self, dir: &Path) {
        self.env.push((SOURCE.into(), dir.into()));
    }

    /// The paths that entries of the policy's `sandbox` mean on this machine.
    pub fn expand_paths(entries: &[String], workspace: &Path) -> Result<Vec<PathBuf>> {
        let env = Environment::inherit(&[]);
        entries.iter().filter_map(|entry| env.expand(entry, workspace).transpose()).collect()
    }
}

impl View {
    pub(super) fn add_git(&mut self, spec: &Spec) {
        if let Some((_, dir)) = spec.env.iter().find(|(name, _)| name == SOURCE) {
            self.layout.set(Spec::GIT_DIR, Rule::File(dir.into()));
        }
    }
}
