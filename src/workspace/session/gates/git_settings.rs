//! Changes to files that git reads, which need a plan that names the file for what they hold.

use rustix::fs::FileType;

use crate::git::destinations::{self, Earlier};
use crate::git::{self, attributes};
use crate::ledger::{Filter, Tool, Version};
use crate::policy::GitFile;
use crate::types::{Content, Refusal, RelPath, Result};
use crate::workspace::session::zones::Zones;
use crate::workspace::{Body, Workspace};

/// The size from which such a file is not read, and so needs that plan.
const LONGEST: usize = 1 << 20;

/// What a change to a file that git reads would do.
pub enum Effect {
    Inert,
    /// It could make git run a program.
    Runs,
    /// Something else, or more exact, in a sentence for the refusal.
    Other(String),
}

impl Effect {
    /// Fails with `refusal`, and the reason that fits, unless the change is inert.
    pub fn require_inert(self, refusal: Refusal) -> Result<()> {
        match self {
            Self::Inert => Ok(()),
            Self::Runs => Err(refusal.into()),
            Self::Other(why) => {
                let reason = format!("{why} As it is, a plan must name this path.");
                Err(Refusal { reason, ..refusal }.into())
            }
        }
    }
}

/// Whether the content of the file at this path decides what plan a change to it needs.
pub fn is_read_by_git(path: &RelPath) -> bool {
    matches!(path.name(), b".gitattributes" | b".gitmodules" | b".lfsconfig")
        || GitFile::at(path, false).is_some()
}

/// Whether, in such a file, no later line can make up for one that is refused. In a config that
/// exists one can, by bringing back a setting.
pub fn is_judged_by_line(path: &RelPath, exists: bool) -> bool {
    let is_config = || {
        matches!(path.name(), b".gitmodules" | b".lfsconfig")
            || GitFile::at(path, false) == Some(GitFile::Config)
    };
    is_read_by_git(path) && !(exists && is_config())
}

/// Judges a change to a file for which [`is_read_by_git`] holds. One that does not exist is empty.
pub fn effect(
    workspace: &Workspace,
    zones: &Zones,
    (path, kind): (&RelPath, FileType),
    (old, new): (&Body, &Body),
) -> Result<Effect> {
    if !kind.is_file() || old.size().max(new.size()) >= LONGEST as u64 {
        return Ok(Effect::Runs);
    }
    let old = &*old.read(0, LONGEST)?;
    let new = &*new.read(0, LONGEST)?;
    let file = GitFile::at(path, false);
    let roots: Vec<_> = zones.roots().iter().map(|root| root.as_path()).collect();
    let objection = match (file, path.name()) {
        _ if old == new => None,
        (Some(GitFile::StrayHead), _) if !git::is_inert(path, old, new, &roots) => Some(
            "It would make a repository of its directory, with hooks and a config that no gate \
            sees. Give a bare repository a name that ends in `.git`."
                .into(),
        ),
        (Some(_), _) if !git::is_inert(path, old, new, &roots) => return Ok(Effect::Runs),
        (Some(GitFile::Attributes), _) | (None, b".gitattributes") => {
            attributes::new_driver(&workspace.tree.via(), old, new)?
                .map(|driver| format!("`{driver}` would have git run a program on these files."))
        }
        (Some(GitFile::Config), b"config.worktree") | (None, b".lfsconfig")
            if destinations::differ(old, new) =>
        {
            Some("It would override where git sends work.".into())
        }
        (Some(GitFile::Config), _) | (None, _) => {
            let is_lasting = matches!(path.as_bytes(), b".git/config" | b".gitmodules");
            destinations::redirection((old, new), is_lasting, || history(workspace, path))?
        }
        _ => None,
    };
    Ok(objection.map_or(Effect::Inert, Effect::Other))
}

/// The versions of a path that the ledger has, the oldest first.
fn history(workspace: &Workspace, path: &RelPath) -> Result<Vec<Earlier>> {
    let filter = Filter { path: Some(path.clone()), ..Filter::default() };
    let mut versions = Vec::<(Option<Version>, bool)>::new();
    for entry in workspace.query.entries(&filter)? {
        let is_drift = entry.tool == Tool::Drift;
        if (entry.landed() || is_drift) && entry.worktree == workspace.site.worktree_name() {
            let is_unplanned = entry.plan_hash.is_none() && !is_drift;
            for step in entry.steps().filter(|step| step.path == *path) {
                versions.extend([(step.before, false), (step.after, is_unplanned)]);
            }
        }
    }
    versions.dedup_by_key(|(version, _)| *version);
    let read = |(version, is_unplanned): (Option<Version>, bool)| {
        let text = workspace.versions.read(&version?.content?);
        let text = text.inspect_err(|error| log::debug!("a version of {path} is gone: {error}"));
        Some(Earlier { text: text.ok()?, is_unplanned })
    };
    Ok(versions.into_iter().filter_map(read).collect())
}
