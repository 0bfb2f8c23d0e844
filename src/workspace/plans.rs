//! Plans and proposals, as people and agents name them.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::FileType;
use serde::Serialize;

use super::commit::Committer;
use super::managed::ManagedFiles;
use super::process::Caller;
use super::recording::{Ledger, Mirrors};
use super::storage::Storage;
use super::threads::health::OrLog;
use crate::gate::{self, Act, Request, Writer};
use crate::inspect::{Change, Progress};
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::plan;
use crate::state::{self, Standing, State};
use crate::tree::Tree;
use crate::types::{Code, Digest, IdPrefix, PlanId, Refusal, RelPath, Result, Scope, WorktreeName};

/// A file in one of the folders for proposals, as it was read.
#[derive(Clone, Serialize)]
pub struct ProposalFile {
    pub path: RelPath,
    pub worktree: Option<WorktreeName>,
    pub hash: PlanId,
    /// Its whole path in the real tree.
    #[serde(with = "crate::types::os_path")]
    pub location: PathBuf,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// Finds plans and proposals, and writes new proposals.
pub struct Plans {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
    mirrors: Arc<Mirrors>,
    managed: Arc<ManagedFiles>,
    committer: Arc<Committer>,
}

impl Plans {
    pub(in crate::workspace) fn new(
        storage: &Arc<Storage>,
        ledger: &Arc<Ledger>,
        mirrors: &Arc<Mirrors>,
        managed: &Arc<ManagedFiles>,
        committer: &Arc<Committer>,
    ) -> Self {
        Self {
            storage: storage.clone(),
            ledger: ledger.clone(),
            mirrors: mirrors.clone(),
            managed: managed.clone(),
            committer: committer.clone(),
        }
    }

    /// Writes a proposal through the gates, under a free name that starts with `stem`.
    pub fn propose(
        &self,
        writer: &Writer,
        caller: &Caller,
        stem: &str,
        text: &[u8],
    ) -> Result<RelPath> {
        let context = self.ledger.context()?;
        let dir = RelPath::ROOT.join("docs/planning");
        let mut path = dir.join(format!("{stem}.md"));
        for number in 2.. {
            if self.storage.tree.find(&path)?.is_none() {
                break;
            }
            path = dir.join(format!("{stem}-{number}.md"));
        }
        let admit = |path: &RelPath, kind| {
            let damage = |cited| self.managed.damage_for(&context.state, cited);
            let root = &RelPath::ROOT;
            let request = Request { damage: &damage, ..Request::new(root, path, kind, Act::Write) };
            gate::admit(&context, writer, &request)
        };
        let change = Change { path: &path, old_path: &path, old: &Vec::new(), new: &text };
        let findings = context.rules.judge(&change, &mut Progress::default())?;
        let permit = admit(&path, FileType::RegularFile)?.judge(&context, &findings)?.promised();

        let entry = |tool| Entry { actor: Some(caller.actor()), ..Entry::new(tool) };
        for dir in [dir.parent(), dir] {
            if self.storage.tree.find(&dir)?.is_none() {
                let version = Version { mode: FileMode(libc::S_IFDIR | 0o755), content: None };
                let permit = admit(&dir, FileType::Directory)?.without_content().promised();
                self.committer.put(&permit, entry(Tool::Mkdir), None, Some(version))?;
            }
        }
        let version = Version {
            mode: FileMode(libc::S_IFREG | 0o644),
            content: Some(self.storage.versions.put(&text)?.into()),
        };
        self.committer.put(&permit, entry(Tool::Write), None, Some(version))?;
        Ok(path)
    }

    /// The approved plan that `text` names by its id or the start of it.
    pub fn named(&self, text: &str) -> Result<Standing> {
        let prefix = IdPrefix::of_plan(text)?;
        if let Some(standing) = self.ledger.context()?.state.find(text)? {
            return Ok(standing.clone());
        }
        let named = |(path, id): &(RelPath, PlanId)| {
            prefix.matches(id) || prefix.matches(String::from_utf8_lossy(path.name()))
        };
        Err(match self.files().into_iter().find(named) {
            // A file under the plan's id, or none, suggests an approval on another device.
            found if self.mirrors.is_shared() && found.as_ref().is_none_or(|(path, id)| *path == state::plan_path(*id)) => Refusal::new(
                Code::PlanNotFound,
                format!("No plan here has an id that starts with {prefix}. If another device has it, it is not synced."),
                "Run `kaizafs sync` there and here, or see `kaizafs plan list`.",
            ),
            Some((path, _)) => Refusal::new(
                Code::PlanNotApproved,
                format!(
                    "{path} is a proposal: no approver has signed it, whatever its STATUS says."
                ),
                "An approver signs it with `kaizafs plan approve FILE`.",
            ),
            None => Refusal::new(
                Code::PlanNotFound,
                format!("No approved plan has an id that starts with {prefix}."),
                "See `kaizafs plan list`.",
            ),
        }
        .into())
    }

    /// The proposals of every worktree, answered or not.
    pub fn proposals(&self) -> Result<Vec<ProposalFile>> {
        let mut proposals = Vec::new();
        for site in self.storage.site.worktrees()? {
            let files = markdown_in(&Tree::open(&site.via)?, &gate::PROPOSALS);
            proposals.extend(files.into_iter().map(|(path, bytes)| ProposalFile {
                worktree: site.worktree_name(),
                hash: PlanId::of(&bytes),
                location: site.root.join(path.as_path()),
                path,
                bytes,
            }));
        }
        Ok(proposals)
    }

    /// A proposal of this worktree that waits for an approver, and whose scope covers a path.
    pub fn proposal_for(&self, state: &State, path: &RelPath) -> Option<RelPath> {
        let waits = |bytes: &[u8]| {
            let hash = Digest::of(bytes);
            !state.rejections.contains_key(&hash) && state.approved_as(hash).is_none()
        };
        let covers = |bytes: &[u8]| {
            let plan = plan::complete(bytes, Timestamp::now());
            let scope = plan.and_then(|it| Scope::compile(&it.plan.scope, &state.policy.domains));
            scope.is_ok_and(|scope| scope.covers(path) || scope.leads_to(path))
        };
        let mut files = markdown_in(&self.storage.tree, &gate::PROPOSALS).into_iter();
        files.find(|(_, bytes)| waits(bytes) && covers(bytes)).map(|(path, _)| path)
    }

    /// Each Markdown file in the folders where plans and proposals lie, with its hash.
    pub fn files(&self) -> Vec<(RelPath, PlanId)> {
        let dirs = [&gate::PROPOSALS[..], &["docs/plans"]].concat();
        let files = markdown_in(&self.storage.tree, &dirs).into_iter();
        files.map(|(path, bytes)| (path, PlanId::of(&bytes))).collect()
    }
}

/// Reads the Markdown files directly in some folders, in the order of their paths.
fn markdown_in(tree: &Tree, dirs: &[&str]) -> Vec<(RelPath, Vec<u8>)> {
    let mut files = Vec::new();
    for dir in dirs.iter().map(|dir| RelPath::ROOT.join(dir)) {
        let names = tree.list(&dir).or_log(format_args!("list {dir}")).unwrap_or_default();
        for name in names.iter().filter(|name| name.to_ascii_lowercase().ends_with(b".md")) {
            let path = dir.join(name);
            let read = tree.read(&path, plan::MAX_BYTES as u64 + 1);
            let bytes = read.or_log(format_args!("read {path}")).flatten();
            files.extend(bytes.map(|bytes| (path, bytes)));
        }
    }
    files.sort();
    files
}
