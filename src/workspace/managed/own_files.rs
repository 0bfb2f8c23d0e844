//! kaizafs's own files in the tree: `.kaiza/ROOT`, `governance.json` and the approved plans.

use std::collections::{BTreeSet, HashMap};
use std::{fmt, io};

use parking_lot::Mutex;

use crate::state::{Governance, State, plan_path};
use crate::tree::{New, Owner};
use crate::types::{Code, Digest, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::commit::Metadata;
use crate::workspace::storage::locate::ROOT_FILE;
use crate::workspace::{Locked, Workspace};

pub const GOVERNANCE: &str = ".kaiza/governance.json";
pub const SECRET_FILE: &str = ".kaiza/bootstrap_secret.json";
/// In a process's directory while `governance.json` may lag behind the ledger.
pub(in crate::workspace) const PUBLISHING: &str = "publishing";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    PlanMissing(PlanId),
    PlanAltered(PlanId),
    GovernanceMissing,
    GovernanceUnreadable,
    /// It disagrees with the ledger: about these plans, or about none in particular.
    GovernanceDiffers(BTreeSet<PlanId>),
}

impl Damage {
    pub fn path(&self) -> RelPath {
        match self {
            Self::PlanMissing(id) | Self::PlanAltered(id) => plan_path(*id),
            _ => RelPath::ROOT.join(GOVERNANCE),
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::PlanMissing(_) | Self::GovernanceMissing)
    }

    /// For a writer who cites this plan, or none.
    pub fn refusal(&self, cited: Option<PlanId>) -> Refusal {
        let code = match self {
            Self::PlanMissing(_) => Code::BrokenPlanReference,
            Self::PlanAltered(id) if cited.is_none_or(|cited| cited == *id) => {
                Code::PlanHashMismatch
            }
            Self::PlanAltered(_) => Code::SessionLocked,
            Self::GovernanceDiffers(plans) if cited.is_some_and(|id| plans.contains(&id)) => {
                Code::PlanStatusMismatch
            }
            _ => Code::GovernanceCorrupted,
        };
        let hint = "Run `kaizafs recover` to restore it from the store.";
        Refusal { plan: cited, ..Refusal::new(code, format!("{self}."), hint) }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::PlanMissing(_) | Self::GovernanceMissing => "is missing",
            Self::PlanAltered(_) => "is not the plan that was signed",
            Self::GovernanceUnreadable => "is corrupt",
            Self::GovernanceDiffers(_) => "disagrees with the ledger",
        };
        write!(f, "{} {what}", self.path())
    }
}

/// What has been read already, so that a decision costs a `stat` of each file.
#[derive(Default)]
pub(in crate::workspace) struct Checked {
    plans: Mutex<HashMap<PlanId, u64>>,
    altered: Mutex<BTreeSet<PlanId>>,
    /// The stamp and the newest statement with which it was last in order.
    governance: Mutex<Option<(u64, Option<Digest>)>>,
}

impl Workspace {
    fn check_plan(&self, id: PlanId) -> Option<Damage> {
        let (path, checked) = (plan_path(id), &self.own_files);
        let stamp = || self.primary.find(&path).ok().flatten().map(|stat| stat.stamp());
        let known = checked.plans.lock().get(&id).copied();
        if known.is_some() && known == stamp() {
            return None;
        }
        let read = self.primary.read_with_stat(&path, crate::plan::MAX_BYTES as u64 + 1);
        let Some((_, stat)) = read.ok().flatten().filter(|(bytes, _)| PlanId::of(bytes) == id)
        else {
            if stamp().is_none() {
                return Some(Damage::PlanMissing(id));
            }
            checked.altered.lock().insert(id);
            return Some(Damage::PlanAltered(id));
        };
        checked.altered.lock().remove(&id);
        checked.plans.lock().insert(id, stat.stamp());
        None
    }

    fn check_governance(&self, state: &State) -> Option<Damage> {
        let path = RelPath::ROOT.join(GOVERNANCE);
        let Ok(Some(stat)) = self.primary.find(&path) else {
            return Some(Damage::GovernanceMissing);
        };
        let key = Some((stat.stamp(), state.newest));
        if *self.own_files.governance.lock() == key {
            return None;
        }
        let bytes = self.primary.read(&path, 1 << 28).ok().flatten().unwrap_or_default();
        let Ok(found) = serde_json::from_slice::<Governance>(&bytes) else {
            return Some(Damage::GovernanceUnreadable);
        };
        let expected = Governance::of(state);
        if found != expected {
            let differs = |id: &PlanId| found.plan_index.get(id) != expected.plan_index.get(id);
            let plans = expected.plan_index.keys().copied().filter(differs).collect();
            return Some(Damage::GovernanceDiffers(plans));
        }
        *self.own_files.governance.lock() = key;
        None
    }

    /// What stops a writer who cites this plan, or none.
    pub(in crate::workspace) fn damage_for(
        &self,
        state: &State,
        cited: Option<PlanId>,
    ) -> Option<Refusal> {
        let other_altered = || {
            let altered = self.own_files.altered.lock().clone();
            altered
                .into_iter()
                .filter_map(|id| self.check_plan(id))
                .find(|found| !found.is_missing())
        };
        let damage = cited.and_then(|id| self.check_plan(id));
        let damage = damage.or_else(|| self.check_governance(state)).or_else(other_altered)?;
        Some(damage.refusal(cited))
    }

    /// Puts one of kaizafs's own files in the main tree.
    fn install(&self, path: &RelPath, bytes: &[u8], mode: u32) -> Result<()> {
        let owner = self.primary.stat(&RelPath::ROOT)?.owner;
        let mut dirs: Vec<_> = path.parent().ancestors().collect();
        while let Some(dir) = dirs.pop() {
            match self.primary.find(&dir)? {
                None => {
                    self.primary.parent(&dir)?.make(dir.name(), &New::Dir { mode: 0o755 }, owner)?
                }
                Some(found) if found.is_dir() => {}
                Some(_) => {
                    return Err(Error::input(format!(
                        "{dir} must be a real directory, to hold {path}"
                    )));
                }
            }
        }
        let metadata = Metadata::plain(libc::S_IFREG | mode, Owner::this_process());
        let mut slot = self.staging.journal.slot();
        let staged = self.stage_beside(&self.primary, path, (&bytes, &metadata), &mut slot)?;
        staged.sync()?;
        Ok(staged.rename_to(path.name())?)
    }
}

impl Locked<'_> {
    /// All that is wrong with the files.
    pub fn damage(&self) -> Vec<Damage> {
        let (workspace, law) = (self.workspace, self.law());
        if law.state.trust.is_none() || law.fault.is_some() {
            return Vec::new();
        }
        let plans: Vec<_> = law.state.plans.keys().collect();
        let plans =
            crate::workspace::threads::parallel_map::map(&plans, |id| workspace.check_plan(**id));
        plans.into_iter().flatten().chain(workspace.check_governance(&law.state)).collect()
    }

    pub fn governance_damage(&self) -> Option<Damage> {
        self.workspace.check_governance(&self.law().state)
    }

    /// Writes the file anew from the store.
    pub fn repair(&self, damage: &Damage) -> Result<()> {
        let workspace = self.workspace;
        let bytes = match damage {
            Damage::PlanMissing(id) | Damage::PlanAltered(id) => {
                workspace.store().document(&id.0)?
            }
            _ => {
                let governance = Governance::of(&self.law().state);
                let text = serde_json::to_string_pretty(&governance).map_err(io::Error::from)?;
                (text + "\n").into_bytes()
            }
        };
        let is_plan = matches!(damage, Damage::PlanMissing(_) | Damage::PlanAltered(_));
        workspace.install(&damage.path(), &bytes, if is_plan { 0o444 } else { 0o644 })
    }

    pub fn mark_root(&self) -> Result<()> {
        let (workspace, path) = (self.workspace, RelPath::ROOT.join(ROOT_FILE));
        let name = format!("{}\n", workspace.store().name()).into_bytes();
        if workspace.primary.read(&path, 100)?.as_ref() != Some(&name) {
            workspace.install(&path, &name, 0o644)?;
        }
        match std::fs::remove_file(workspace.store().retired_marker_file()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Notes that the files are gone on purpose, so that commands do not report damage.
    pub fn retire(&self) -> Result<()> {
        Ok(std::fs::write(self.workspace.store().retired_marker_file(), "")?)
    }

    /// Restores the files that are missing. Those that were altered wait for `recover`.
    pub fn restore_missing(&self) -> Result<()> {
        self.mark_root()?;
        self.tend_notes();
        self.damage()
            .iter()
            .filter(|found| found.is_missing())
            .try_for_each(|found| self.repair(found))
    }

    /// Runs something that changes the state, and brings the files up to date with it. An altered
    /// `governance.json` is evidence, and stays.
    pub(in crate::workspace) fn publishing(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let fresh = self.law().state.trust.is_none();
        let ours = fresh || self.governance_damage().is_none_or(|damage| damage.is_missing());
        let note = self.workspace.presence.dir()?.join(PUBLISHING);
        if ours {
            std::fs::write(&note, "")?;
        }
        let changed = change(self);
        if ours {
            if changed.is_ok() {
                self.publish()?;
            }
            std::fs::remove_file(note)?;
        }
        changed
    }

    pub(in crate::workspace) fn publish(&self) -> Result<()> {
        if self.law().state.trust.is_some() {
            self.repair(&Damage::GovernanceMissing)?;
        }
        self.restore_missing()
    }

    /// Takes a stray or kaizafs's own file out of the main tree. Returns what it held.
    pub fn take_out(&self, path: &RelPath) -> Result<Option<crate::ledger::Version>> {
        let workspace = self.workspace;
        let Some(found) = crate::workspace::Snapshot::take(&workspace.primary, path)? else {
            return Ok(None);
        };
        let version = found.store(&workspace.versions)?;
        workspace.primary.parent(path)?.remove(path.name(), found.stat.is_dir())?;
        Ok(Some(version))
    }
}
