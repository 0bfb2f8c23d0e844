//! Which paths are ignored output, and so need no scope and meet no content rule.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::FileType;

use super::ignore_rules::IgnoreRules;
use crate::policy::{self, Zone};
use crate::types::{Content, RelPath, Result, Scope};
use crate::workspace::session::git_dir::GitDir;
use crate::workspace::session::trust::Trust;
use crate::workspace::session::zones::Zones;
use crate::workspace::threads::health::OrLog;
use crate::workspace::{Snapshot, Workspace};

/// Tells output from source, and from the person's own ignored files.
pub struct Outputs {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    rules: IgnoreRules,
    /// The files in the index that was read last, with its stamp.
    tracked: Mutex<Option<(u64, HashSet<RelPath>)>>,
}

impl Outputs {
    pub fn new(workspace: Arc<Workspace>, zones: Arc<Zones>, trust: Arc<Trust>) -> Self {
        let rules = IgnoreRules::new(workspace.clone(), trust);
        Self { workspace, zones, rules, tracked: Mutex::default() }
    }

    /// Whether a path is output, or would be if it were made. If that cannot be told, it is not.
    pub fn contains(&self, path: &RelPath, kind: FileType) -> bool {
        // Most paths end here, for a few `stat` calls.
        self.workspace.storage.ignored.covers(path, kind.is_dir())
            && self.decide(path, kind).or_log(format_args!("tell if {path} is output"))
                == Some(true)
    }

    /// Whether a scope names an ignored path, or an ignored directory above it. What a plan names is
    /// its work, and no by-product.
    pub fn is_named(&self, scope: &Scope, path: &RelPath, kind: FileType) -> bool {
        let (root, inner) = self.zones.split(path);
        let is_ignored =
            |dir: RelPath| self.rules.top(&root, &dir, true).is_ok_and(|it| it.is_some());
        let mut dirs = inner.ancestors().skip(usize::from(!kind.is_dir()));
        scope.names(&inner) || dirs.any(|dir| scope.names(&dir) && is_ignored(dir))
    }

    fn decide(&self, path: &RelPath, kind: FileType) -> Result<bool> {
        let policy = self.zones.policy();
        let is_dir = kind.is_dir();
        let (root, inner) = self.zones.split(path);
        if policy.zone(&inner, is_dir) != Zone::Governed {
            return Ok(false);
        }
        let top = self.rules.top(&root, &inner, is_dir)?;
        if !top.is_some_and(|top| policy.may_be_output(&inner, is_dir, &top))
            || self.is_tracked(&root, &inner)?
        {
            return Ok(false);
        }
        if policy.lists_output(&inner, is_dir) {
            return Ok(true);
        }
        let Some(real) = self.workspace.tree.find(path)? else { return Ok(true) };
        Ok(self.is_compiled(path)? || self.workspace.ledger.has_output_at(path, real.is_dir())?)
    }

    /// Whether the path holds a compiled file, or is a link to one beside it, as libraries have.
    fn is_compiled(&self, path: &RelPath) -> Result<bool> {
        const MOST_LINKS: usize = 3;
        let mut path = path.clone();
        for _ in 0..=MOST_LINKS {
            let Some(real) = Snapshot::take(&self.workspace.tree, &path)? else { break };
            if !real.stat.is_link() {
                return Ok(policy::is_compiled(&real.body));
            }
            path = path.parent().join(real.body.read(0, usize::MAX)?);
        }
        Ok(false)
    }

    fn is_tracked(&self, root: &RelPath, inner: &RelPath) -> Result<bool> {
        let git = GitDir::above(&self.workspace, &self.zones, &root.join(".git"));
        let Some(git) = git else { return Ok(false) };
        let Some(stamp) = git.index_stamp()? else { return Ok(false) };
        let mut tracked = self.tracked.lock();
        if tracked.as_ref().is_none_or(|(known, _)| *known != stamp) {
            *tracked = Some((stamp, git.tracked()?));
        }
        Ok(tracked.as_ref().is_some_and(|(_, files)| files.contains(inner)))
    }
}
