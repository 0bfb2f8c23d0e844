//! What a session was refused for want of a plan, and has still not been given or denied.

use std::collections::BTreeMap;

use super::item::{Subject, is_for_its_plan};
use super::queue::{is_allowed_now, is_covered_now};
use crate::ledger::{ChangeFacts, Filter, Outcome, ReachFacts, Tool};
use crate::plan::Wanted;
use crate::types::{Code, Digest, Result, SessionId};
use crate::workspace::Workspace;

const MOST_LISTED: usize = 1000;

pub fn lacking(workspace: &Workspace, session: &SessionId) -> Result<Wanted> {
    let state = &workspace.context()?.state;
    let plans = state.plans.values();
    let proposed: Vec<_> =
        plans.filter(|it| it.approval.proposer.as_ref() == Some(session)).collect();
    let filter = Filter {
        session: Some(session.clone()),
        result: Some(Outcome::Refused),
        ..Filter::default()
    };
    let mut open = BTreeMap::new();
    for line in workspace.query.find(&filter)? {
        let line = line?;
        let entry = line.entry().map_err(std::io::Error::from)?;
        let counts = match entry.tool {
            Tool::Reach => entry.facts::<ReachFacts>().waits,
            _ if entry.facts::<ChangeFacts>().uncommitted => false,
            _ => is_for_its_plan(&entry) || entry.code == Some(Code::PlanCitationMissing),
        };
        let subject = Subject::of(&entry, || workspace.query.refusal(&entry));
        let Some(subject) = subject.filter(|_| counts) else { continue };
        let is_granted = match &subject {
            Subject::Target(target) => is_allowed_now(state, &entry, target),
            Subject::Path(path) => {
                is_covered_now(state, &entry, path)
                    || proposed.iter().any(|plan| plan.approval.scope.covers(path))
            }
        };
        let is_settled = is_granted || state.reviewed.contains(&Digest::of(&line.text));
        *open.entry(subject).or_insert(true) &= !is_settled;
    }
    let mut wanted = Wanted::default();
    let subjects = open.into_iter().filter(|(_, is_open)| *is_open).take(MOST_LISTED);
    subjects.flat_map(|(subject, _)| subject.wanted()).for_each(|more| wanted.add(&more));
    Ok(wanted)
}
