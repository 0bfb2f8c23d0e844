//! What git inside needs in order to fetch and push through kaizafs.

use std::path::{Path, PathBuf};

use super::{PROGRAM, View};
use crate::sandbox::Spec;
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;
use crate::types::Result;

impl Spec {
    /// Where the running binary is found inside.
    pub const PROGRAM: &str = PROGRAM;
    /// Where git finds its config for remotes inside, and what has been fetched for it.
    pub const GIT_DIR: &str = "/run/kaizafs/git";

    /// The paths that entries of the policy's `sandbox` mean on this machine.
    pub fn expand_paths(entries: &[String], workspace: &Path) -> Result<Vec<PathBuf>> {
        let env = Environment::inherit(&[]);
        entries.iter().filter_map(|entry| env.expand(entry, workspace).transpose()).collect()
    }
}

impl View {
    pub(super) fn add_git(&mut self, spec: &Spec) {
        if let Some(dir) = &spec.for_git {
            self.layout.set(Spec::GIT_DIR, Rule::File(dir.clone()));
        }
    }
}
