//! The gates' verdict on an edit before it is made, and writing a whole file through them.

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::gate::Act;
use crate::ops::plans::Options;
use crate::ops::{Asked, Invocation, Request};
use crate::policy::Zone;
use crate::types::{Digest, Error, PlanId, RelPath, Result};

pub use crate::workspace::Edit;

/// The most content in one request, as JSON spells it.
pub const MAX_BYTES: usize = 3 << 20;

/// The mode of a file that is made.
pub const NEW_FILE: u32 = 0o644;

pub fn fits(content: &impl Serialize) -> bool {
    serde_json::to_vec(content).is_ok_and(|json| json.len() <= MAX_BYTES)
}

/// Changes nothing, and records nothing.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub path: RelPath,
    pub edit: Edit,
}

#[derive(Serialize, Deserialize)]
pub struct Allowed {
    pub path: RelPath,
    pub plan: Option<PlanId>,
    pub needs_review: bool,
}

impl Request for Check {
    const NAME: &'static str = "check write";
    type Answer = Allowed;

    fn answer(self, asked: &Asked) -> Result<Allowed> {
        let admission =
            asked.in_session()?.edits.foresee(asked.caller, &self.path, self.edit, false)?;
        Ok(Allowed {
            path: self.path,
            plan: admission.as_ref().and_then(|admission| admission.plan()),
            needs_review: admission.is_some_and(|admission| admission.zone() == Zone::Review),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub path: RelPath,
    pub content: String,
    /// Cited for this write alone.
    pub plan: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Written {
    pub path: RelPath,
    pub plan: Option<PlanId>,
    pub sha256: Digest,
}

impl Request for Write {
    const NAME: &'static str = "write file";
    type Answer = Written;

    fn answer(self, asked: &Asked) -> Result<Written> {
        let session = asked.in_session()?;
        let caller = asked.caller;
        let path = &self.path;
        let applying = || session.admit(path, FileType::RegularFile, Act::Write).ok()?.plan();
        let named = self.plan.as_deref().map(|id| asked.workspace.plans.named(id)).transpose()?;
        let cited = named.map(|plan| plan.id()).filter(|id| applying() != Some(*id));
        let cite = |place, plan: Option<PlanId>| {
            session.attributes.cite(
                caller,
                place,
                plan.map(|id| id.to_string()).as_deref().map(str::as_bytes),
            )
        };

        let earlier = session.citations()?;
        let missing = session.edits.missing_parents(path);
        let places = || missing.first().into_iter().chain([path]).filter(|_| cited.is_some());
        let written = places().try_for_each(|place| cite(place, cited)).and_then(|()| {
            let plan = applying();
            session.write_whole(caller, path, &self.content, NEW_FILE)?;
            Ok(Written { path: path.clone(), plan, sha256: Digest::of(&self.content) })
        });
        let now = session.citations()?;
        for place in places().filter(|place| now.get(place) != earlier.get(place)) {
            // An earlier citation whose plan has ended cannot be made again, and counted for nothing.
            cite(place, earlier.get(place).copied()).or_else(|_| cite(place, None))?;
        }
        written
    }
}

/// A real file's text, for changing a part of it.
pub fn read(invocation: &Invocation, path: &RelPath) -> Result<Option<String>> {
    let tree = &invocation.workspace()?.tree;
    let unusable = |why: &str| Error::input(format!("{path} {why}"));
    let linked =
        |place: RelPath| tree.find(&place).is_ok_and(|it| it.is_some_and(|it| it.is_link()));
    if path.ancestors().any(linked) {
        return Err(unusable("is reached through a symbolic link"));
    }
    let Some(bytes) = tree.read(path, MAX_BYTES as u64 + 1)? else { return Ok(None) };
    if bytes.len() > MAX_BYTES {
        return Err(unusable("is larger than the limit of 3 MiB"));
    }
    String::from_utf8(bytes).map(Some).map_err(|_| unusable("is not UTF-8 text"))
}

/// The person's own change to some files, recorded under a plan that names them and ends with it.
/// No content removes the file, and its directory if that is left empty.
pub fn as_approver(
    invocation: &Invocation,
    purpose: &str,
    files: &[(RelPath, Option<String>)],
    new_mode: u32,
) -> Result<()> {
    let scope = files.iter().map(|(path, _)| path.to_string()).collect();
    let options = Options { scope, purpose: Some(purpose.into()), ..Options::default() };
    invocation.in_session(&options.grant(invocation)?, |asked| {
        let session = asked.in_session()?;
        let caller = asked.caller;
        // All are judged before any is written.
        for (path, content) in files {
            session.edits.foresee(
                caller,
                path,
                content.clone().map_or(Edit::Remove, Edit::Write),
                true,
            )?;
        }
        files.iter().try_for_each(|(path, content)| {
            let Some(content) = content else {
                session.names.remove(caller, path, false)?;
                let dir = path.parent();
                if session.view.list(&dir)?.is_empty() {
                    session.names.remove(caller, &dir, true)?;
                }
                return Ok(());
            };
            session.write_whole(caller, path, content, new_mode)
        })
    })
}
