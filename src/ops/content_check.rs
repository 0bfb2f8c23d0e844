//! `check`: runs the content rules with no mount, on files on disk or on changes in git.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use tempfile::{SpooledData, SpooledTempFile};

use super::{Invocation, policy, read_input};
use crate::git::changes::{self, Blobs, FileChange};
use crate::inspect::{Action, Change, Finding, Progress, Rules};
use crate::policy::{MAX_BYTES, Policy, Zone};
use crate::types::{Context, Error, InputError, RelPath, Result};
use crate::workspace::Body;

/// The largest blob that is read into memory. A larger one goes to a temporary file.
const IN_MEMORY: usize = 4 << 20;

pub enum Target {
    /// Whole files, as if each were new.
    Paths(Vec<PathBuf>),
    Git(Changes),
}

pub enum Changes {
    /// What a range of commits adds in all.
    Range(String),
    /// What each commit of a range adds, though a later one may remove it.
    EachCommit(String),
    Staged,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// How many files, or changes to files, were judged.
    pub checked: u64,
    /// How many of those a mount would refuse.
    pub refused: u64,
    pub findings: Vec<Located>,
    /// There was neither a policy file nor a workspace.
    pub default_policy: bool,
}

#[derive(Serialize)]
pub struct Located {
    pub path: RelPath,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

struct Checker<'a> {
    root: PathBuf,
    policy: Policy,
    rules: Rules,
    waived: &'a [String],
    report: Report,
}

/// Judges the target. `waived` names rules to pass over, as a plan's ALLOW does.
pub fn check(
    invocation: &Invocation,
    target: Target,
    policy_file: Option<&Path>,
    waived: &[String],
) -> Result<Report> {
    let root = match &invocation.mount {
        Some((mountpoint, _)) => mountpoint.clone(),
        None => invocation.root()?,
    };
    let default_policy =
        policy_file.is_none() && !root.join(".kaiza/ROOT").exists() && invocation.site().is_err();
    let (policy, rules) = match policy_file {
        Some(file) => policy::parse(&file.display().to_string(), &read_input(file, MAX_BYTES)?)?,
        None if default_policy => policy::parse("the default policy", b"{}")?,
        None => policy::parse("the signed policy", &invocation.ask(policy::Show)?)?,
    };
    if let Some(unknown) = waived.iter().find(|id| !rules.knows(id)) {
        return Err(Error::input(format!("`{unknown}` is not the id of a rule")));
    }
    let report = Report { default_policy, ..Report::default() };
    let mut checker = Checker { root, policy, rules, waived, report };
    match target {
        Target::Paths(paths) => {
            paths.iter().try_for_each(|path| checker.path(&invocation.dir, path))?
        }
        Target::Git(which) => checker.git(which)?,
    }
    Ok(checker.report)
}

impl Checker<'_> {
    /// Judges a file, or each file below a directory, as if it were new.
    fn path(&mut self, dir: &Path, named: &Path) -> Result<()> {
        let fault = |cause: String| InputError::new(cause).in_file(named.display());
        let start = dir.join(named).canonicalize().map_err(|cause| fault(cause.to_string()))?;
        if !start.is_file() && !start.is_dir() {
            return Err(fault("it is neither a file nor a directory".into()).into());
        }
        // A path outside the workspace counts from its own directory, so that the names above it
        // match no rule.
        let outside = start.parent().filter(|_| !start.starts_with(&self.root));
        let root = outside.unwrap_or(&self.root).to_owned();

        let mut walk = ignore::WalkBuilder::new(&start);
        walk.hidden(false).ignore(false).sort_by_file_name(Ord::cmp);
        let policy = self.policy.clone();
        let top = root.clone();
        walk.filter_entry(move |entry| {
            let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
            let is_free = |path| policy.zone(&path, is_dir) == Zone::Free;
            ![".git", ".kaiza"].iter().any(|name| entry.file_name() == *name)
                && !relative(entry.path(), &top).is_ok_and(is_free)
        });
        for entry in walk.build() {
            let entry = entry.map_err(|cause| InputError::new(cause.to_string()))?;
            if entry.file_type().is_some_and(|kind| kind.is_file()) {
                let path = relative(entry.path(), &root)?;
                let file = File::open(entry.path());
                let new = on_disk(
                    file.map_err(|cause| InputError::new(cause.to_string()).in_file(&path))?,
                )?;
                self.judge(
                    &Change { path: &path, old_path: &path, old: &Body::default(), new: &new },
                    None,
                )?;
            }
        }
        Ok(())
    }

    fn git(&mut self, which: Changes) -> Result<()> {
        let root = self.root.clone();
        if crate::git::toplevel(&root).is_none() {
            return Err(Error::input(format!("{} is not in a git repository", root.display())));
        }
        let blobs = &mut Blobs::open(&root)?;
        match which {
            Changes::EachCommit(range) => {
                changes::commits(&root, &range)?.iter().try_for_each(|commit| {
                    self.changes(blobs, changes::of_commit(&root, commit)?, Some(commit))
                })
            }
            Changes::Range(range) => self.changes(blobs, changes::of_range(&root, &range)?, None),
            Changes::Staged => self.changes(blobs, changes::staged(&root)?, None),
        }
    }

    fn changes(
        &mut self,
        blobs: &mut Blobs,
        changes: Vec<FileChange>,
        commit: Option<&str>,
    ) -> Result<()> {
        for FileChange { path, old_path, old, new } in changes {
            if self.policy.zone(&path, false) == Zone::Free {
                continue;
            }
            // A file that comes from a free zone has never been judged, so all of it counts as
            // new.
            let old = old.filter(|_| self.policy.zone(&old_path, false) != Zone::Free);
            let old = old.map(|id| blob(blobs, &id)).transpose()?.unwrap_or_default();
            let new = blob(blobs, &new)?;
            self.judge(&Change { path: &path, old_path: &old_path, old: &old, new: &new }, commit)?;
        }
        Ok(())
    }

    fn judge(&mut self, change: &Change, commit: Option<&str>) -> Result<()> {
        let judged = self.rules.judge(change, &mut Progress::default());
        let mut findings = judged.context(format_args!("checking {}", change.path))?;
        findings.retain(|finding| !self.waived.contains(&finding.rule));
        self.report.checked += 1;
        self.report.refused +=
            u64::from(findings.iter().any(|finding| finding.action == Action::Refuse));
        let locate = |finding| Located {
            path: change.path.clone(),
            commit: commit.map(String::from),
            finding,
        };
        self.report.findings.extend(findings.into_iter().map(locate));
        Ok(())
    }
}

fn relative(path: &Path, root: &Path) -> Result<RelPath, InputError> {
    RelPath::new(path.strip_prefix(root).unwrap_or(path).as_os_str().as_encoded_bytes())
}

fn on_disk(file: File) -> Result<Body> {
    let size = file.metadata()?.len();
    Ok(Body::Borrowed(Arc::new(file), size))
}

pub(super) fn blob(blobs: &mut Blobs, id: &str) -> Result<Body> {
    let mut spool = SpooledTempFile::new(IN_MEMORY);
    blobs.copy(id, &mut spool)?;
    match spool.into_inner() {
        SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
        SpooledData::OnDisk(file) => on_disk(file),
    }
}
