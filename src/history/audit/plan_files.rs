//! The files that the auditor's view has for each plan, in a mount and in an export.

use std::collections::HashSet;
use std::io::{self, Write};

use super::status::{PlanStatus, changes};
use crate::history::{own_work, write_patch};
use crate::ledger::{Entry, net_steps};
use crate::state::Standing;
use crate::types::{PlanId, Result};
use crate::workspace::{Session, Workspace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanFile {
    Plan,
    Approval,
    Status,
    Changes,
    Patch,
}

/// Who reads a plan's files.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    /// A program in a session, whose patch leaves out every file that it would see masked.
    Local(&'a Session),
    /// Someone elsewhere, whose patch leaves out every file that has a keyed hash.
    Outside,
}

impl PlanFile {
    pub const ALL: [Self; 5] =
        [Self::Plan, Self::Approval, Self::Status, Self::Changes, Self::Patch];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan.md",
            Self::Approval => "approval.sig",
            Self::Status => "status.json",
            Self::Changes => "changes.jsonl",
            Self::Patch => "changes.diff",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|file| file.name() == name)
    }

    /// Whether its content is made from the plan's changes, and so grows with the ledger.
    pub fn lists_changes(self) -> bool {
        matches!(self, Self::Changes | Self::Patch)
    }

    /// Writes this file's content for a plan.
    pub fn write(
        self,
        workspace: &Workspace,
        standing: &Standing,
        audience: Audience,
        out: &mut dyn Write,
    ) -> Result<()> {
        match self {
            Self::Plan => out.write_all(&workspace.store().document(&standing.id().0)?)?,
            Self::Approval => out.write_all(standing.approval.signature.0.as_bytes())?,
            Self::Status => {
                let status = serde_json::to_string_pretty(&PlanStatus::of(standing));
                writeln!(out, "{}", status.map_err(io::Error::from)?)?;
            }
            Self::Changes => {
                for line in changes(workspace, standing.id())? {
                    out.write_all(&line.text)?;
                    out.write_all(b"\n")?;
                }
            }
            Self::Patch => write_net_change(workspace, standing.id(), audience, out)?,
        }
        Ok(())
    }
}

/// Drops the entries of each file whose diff would show a session what it sees masked.
fn without_masked(session: &Session, mut landed: Vec<Entry>) -> Result<Vec<Entry>> {
    let mut masked = HashSet::new();
    for step in net_steps(&landed) {
        let digests = [step.before, step.after].into_iter().filter_map(|it| it?.content);
        for content in digests.filter_map(|it| session.workspace.versions.get(&it).ok()) {
            if session.masks.withholds(&step.path, &content)? {
                masked.insert(step.path.clone());
            }
        }
    }
    landed.retain(|entry| entry.steps().all(|step| !masked.contains(&step.path)));
    Ok(landed)
}

/// Writes what landed under a plan as one patch, or says that its versions are gone.
fn write_net_change(
    workspace: &Workspace,
    plan: PlanId,
    audience: Audience,
    out: &mut dyn Write,
) -> Result<()> {
    let lines = changes(workspace, plan)?;
    let mut landed: Vec<_> =
        lines.iter().flat_map(|line| line.entry()).filter(Entry::landed).collect();
    if matches!(audience, Audience::Outside) {
        let keyed = landed.iter().filter(|it| it.keyed).flat_map(Entry::steps);
        let private: HashSet<_> = keyed.map(|step| step.path).collect();
        landed.retain(|entry| entry.steps().all(|step| !private.contains(&step.path)));
    }
    let landed = own_work(&workspace.versions, &landed);
    let landed = match audience {
        Audience::Local(session) => without_masked(session, landed)?,
        Audience::Outside => landed,
    };
    let versions = net_steps(&landed).into_iter().flat_map(|it| [it.before, it.after]);
    if versions.filter_map(|it| it?.content).all(|it| workspace.versions.get(&it).is_ok()) {
        write_patch(&workspace.versions, &landed, out)?;
    } else {
        writeln!(out, "The store no longer has this plan's file versions.")?;
    }
    Ok(())
}
