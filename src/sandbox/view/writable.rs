//! The paths that a policy makes writable.

use std::fs;
use std::path::{Path, PathBuf};

use super::View;
use crate::sandbox::environment::Environment;
use crate::sandbox::paths::shown;
use crate::types::{Context, Error, Result};

impl View {
    /// Makes the policy's writable paths that end in a slash.
    pub(super) fn create_writable(
        &self,
        entries: &[String],
        env: &Environment,
        workspace: &Path,
    ) -> Result<()> {
        for entry in entries.iter().filter(|entry| entry.ends_with('/')) {
            if let Some(named) = env.expand(entry, workspace)?.filter(|path| self.trusts(path)) {
                fs::create_dir_all(&named).context(format!("cannot create {}", shown(&named)))?;
            }
        }
        Ok(())
    }

    /// The policy's writable paths that exist, as named and as they really are.
    pub(super) fn writable(
        &mut self,
        entries: &[String],
        env: &Environment,
        workspace: &Path,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut found = Vec::new();
        for entry in entries {
            // In a real tree the mount decides, and a link there could lead anywhere.
            let Some(named) = env.expand(entry, workspace)?.filter(|path| self.trusts(path)) else {
                continue;
            };
            if let Some(path) = named.canonicalize().ok().filter(|path| self.trusts(path)) {
                found.push((named, path));
            }
        }
        for (named, path) in &found {
            let through = |parent: &Path| {
                let parent = parent.canonicalize().unwrap_or_default();
                found.iter().any(|(_, outer)| parent.starts_with(outer) && !path.starts_with(outer))
            };
            if named.ancestors().skip(1).any(through) {
                return Err(Error::Failed(format!(
                    "the writable path {} is a link that a sandboxed command could redirect\n  \
                     Name its target in the policy instead: kaizafs policy edit",
                    shown(named)
                )));
            }
        }
        found.sort_by(|(_, a), (_, b)| a.cmp(b));
        self.untrusted.extend(found.iter().flat_map(|(named, path)| [named.clone(), path.clone()]));
        Ok(found)
    }
}
