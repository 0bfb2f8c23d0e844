//! The auditor's view as plain files, for someone with no kaizafs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use crate::history::{PlanStatus, Progress, changes, link_names, write_patch};
use crate::ledger::{Filter, Statement};
use crate::types::{Context, InputError, Result};
use crate::workspace::Workspace;

const MANUAL: &str = include_str!("../../../docs/audit.md");

/// `dir` is new or empty. Returns the number of plans.
pub fn export(workspace: &Workspace, dir: &Path, progress: Progress) -> Result<usize> {
    fs::create_dir_all(dir).context(format_args!("cannot make {}", dir.display()))?;
    if fs::read_dir(dir)?.next().is_some() {
        return Err(InputError::new("the directory is not empty").in_file(dir.display()).into());
    }
    // The recipe takes only a ledger that ends in a seal.
    workspace.seal()?;
    let (end, state) = (workspace.pinned()?.end, &workspace.law()?.state);
    let mut ledger = File::open(workspace.ledger_path())?.take(end);
    io::copy(&mut ledger, &mut File::create(dir.join("audit-log.jsonl"))?)?;
    for mirror in workspace.mirrors()? {
        let mut lines = File::open(mirror.chain.path())?.take(mirror.head.end);
        io::copy(
            &mut lines,
            &mut File::create(dir.join(format!("audit-log.{}.jsonl", mirror.name)))?,
        )?;
    }

    let recipe = MANUAL.split("```bash\n").nth(1).and_then(|rest| rest.split("```").next());
    fs::write(dir.join("verify.sh"), recipe.unwrap_or_default())?;
    fs::write(dir.join("README.md"), MANUAL)?;
    let id = state.trust.map(|trust| format!("{}\n", trust.workspace));
    fs::write(dir.join("workspace-id"), id.unwrap_or_default())?;
    let approvers = state.term.approvers.iter().map(|key| format!("approver {key}\n"));
    let devices = state.term.devices.values().map(|device| format!("device {}\n", device.key));
    fs::write(dir.join("allowed_signers"), approvers.chain(devices).collect::<String>())?;

    fs::create_dir(dir.join("documents"))?;
    for entry in workspace.entries(&Filter { state: true, ..Filter::default() })? {
        let statement =
            entry.statement.and_then(|text| serde_json::from_str::<Statement>(&text).ok());
        for document in statement.into_iter().flat_map(|it| it.act.documents()) {
            fs::write(
                dir.join(format!("documents/{document}")),
                workspace.store().document(&document)?,
            )?;
        }
    }

    for (done, (id, standing)) in state.plans.iter().enumerate() {
        progress(done as u64, state.plans.len() as u64);
        let (dir, lines) = (dir.join(format!("plans/{id}")), changes(workspace, *id)?);
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("plan.md"), workspace.store().document(&id.0)?)?;
        fs::write(dir.join("approval.sig"), &standing.approval.signature.0)?;
        fs::write(
            dir.join("status.json"),
            format!("{:#}\n", serde_json::json!(PlanStatus::of(standing))),
        )?;
        let text: Vec<_> = lines.iter().flat_map(|line| [&line.text[..], b"\n"]).collect();
        fs::write(dir.join("changes.jsonl"), text.concat())?;

        // An export leaves this machine, so it has no content whose very hash is kept private.
        let mut landed: Vec<_> =
            lines.iter().flat_map(|line| line.entry()).filter(|it| it.landed()).collect();
        let private: std::collections::HashSet<_> = landed
            .iter()
            .filter(|it| it.keyed)
            .flat_map(|it| it.steps())
            .map(|step| step.path)
            .collect();
        landed.retain(|entry| entry.steps().all(|step| !private.contains(&step.path)));
        let mut patch = BufWriter::new(File::create(dir.join("changes.diff"))?);
        let is_stored = |digest| workspace.versions.get(&digest).is_ok();
        let steps = crate::history::patch::diff::net_steps(&landed);
        match steps
            .iter()
            .flat_map(|it| [it.before, it.after])
            .filter_map(|it| it?.content)
            .all(is_stored)
        {
            true => write_patch(&workspace.versions, &landed, &mut patch)?,
            false => writeln!(patch, "The store no longer has this plan's file versions.")?,
        }
        patch.flush()?;
    }
    for (name, active) in [("active", true), ("closed", false)] {
        let links = dir.join("plans").join(name);
        fs::create_dir_all(&links)?;
        for (name, id) in link_names(state, active) {
            std::os::unix::fs::symlink(format!("../{id}"), links.join(name))?;
        }
    }
    Ok(state.plans.len())
}
