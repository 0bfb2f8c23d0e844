//! Citing a plan for a path.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gate;
use crate::ops::{Asked, Request};
use crate::types::{PlanId, RelPath, Result};

/// Cites a plan for a path. With no plan, clears the citations at and below the path.
#[derive(Serialize, Deserialize)]
pub struct Cite {
    pub path: RelPath,
    pub plan: Option<String>,
}

impl Request for Cite {
    const NAME: &'static str = "cite";
    type Answer = Option<PlanId>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let Asked { workspace, session, caller } = asked;
        let plan = self
            .plan
            .map(|text| workspace.plans.named(&text))
            .transpose()?
            .map(|standing| standing.id());
        let paths = match plan {
            Some(_) => vec![self.path],
            None => List
                .answer(asked)?
                .into_iter()
                .map(|it| it.path)
                .filter(|path| path.is_within(&self.path))
                .collect(),
        };
        if let (Some(plan), None) = (plan, session) {
            // No session has a role yet, so the plan is checked for the role that it names.
            let context = workspace.context()?;
            let role = context
                .state
                .current(plan)
                .and_then(|standing| standing.plan().cited_by)
                .unwrap_or_default();
            gate::usable(
                &context.state,
                &gate::Writer { role, ..asked.writer() },
                plan,
                Timestamp::now(),
            )?;
        }
        for path in paths {
            match session {
                Some(session) => session.attributes.cite(
                    caller,
                    &path,
                    plan.map(|id| id.to_string()).as_deref().map(str::as_bytes),
                ),
                None => workspace.recorder.cite(caller, &path, plan),
            }?;
        }
        workspace.signing.seal()?;
        Ok(plan)
    }
}

/// Asks for the citations in force.
#[derive(Serialize, Deserialize)]
pub struct List;

#[derive(Serialize, Deserialize)]
pub struct Citation {
    pub path: RelPath,
    pub plan: PlanId,
}

impl Request for List {
    const NAME: &'static str = "cite --list";
    type Answer = Vec<Citation>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let citations = match asked.session {
            Some(session) => session.citations()?,
            None => asked.workspace.context()?.state.citations.clone(),
        };
        Ok(citations.into_iter().map(|(path, plan)| Citation { path, plan }).collect())
    }
}
