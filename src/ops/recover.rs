//! Putting kaizafs's own files right. What was found in their place is kept in the store.

use serde::Serialize;
use serde_json::json;

use crate::history;
use crate::ledger::{Entry, Tool};
use crate::types::{RelPath, Result};
use crate::workspace::{Caller, Workspace};

#[derive(Serialize)]
pub struct Repair {
    pub path: RelPath,
    pub found: String,
}

pub fn recover(workspace: &Workspace) -> Result<Vec<Repair>> {
    crate::gate::open_for_writes(&*workspace.law()?)?;
    let duplicates = history::verify(workspace)?.duplicates;
    let mut locked = workspace.lock()?;
    locked.mark_root()?;
    let damaged =
        locked.damage().into_iter().map(|damage| (damage.path(), damage.to_string(), Some(damage)));
    let copied = duplicates
        .into_iter()
        .map(|path| (path.clone(), format!("{path} is a copy of an approved plan"), None));

    let mut repairs = Vec::new();
    for (path, found, damage) in damaged.chain(copied) {
        let (actor, detail) = (Some(Caller::this_process().actor()), Some(json!({"found": found})));
        let entry = Entry { actor, detail, ..Entry::at(Tool::Recover, &path) }
            .between(locked.take_out(&path)?, None);
        locked.append(&mut [entry])?;
        if let Some(damage) = damage {
            locked.repair(&damage)?;
        }
        repairs.push(Repair { path, found });
    }
    drop(locked);
    workspace.seal()?;
    Ok(repairs)
}
