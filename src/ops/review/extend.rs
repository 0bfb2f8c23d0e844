//! Extending a plan by what was refused for it, as far as the person chooses.

use jiff::Timestamp;

use super::item::{Item, Subject};
use crate::ops::plans;
use crate::ops::plans::approve::{self, Prepared};
use crate::plan::{self, Kind, Wanted};
use crate::state::State;
use crate::types::reach::{HostPattern, Target};
use crate::types::{InputError, PlanId, RelPath, Result, SessionId, printable};
use crate::workspace::Workspace;

/// What waits for one plan to be extended, or for one run that has no plan to get one.
pub struct Widening<'a> {
    asker: Asker,
    pub items: Vec<&'a Item>,
}

#[derive(PartialEq)]
enum Asker {
    Plan(PlanId),
    Session(SessionId),
}

fn asker(state: &State, item: &Item) -> Asker {
    match item.entry.plan_hash.and_then(|plan| state.current(plan)) {
        Some(plan) => Asker::Plan(plan.id()),
        None => Asker::Session(item.entry.session.clone()),
    }
}

/// What waits for the plan that `id` names, or that has replaced it. A session's id names its run.
pub fn widening<'a>(workspace: &Workspace, pending: &'a [Item], id: &str) -> Result<Widening<'a>> {
    let state = &workspace.context()?.state;
    let all = || pending.iter().flat_map(Item::each).filter(|item| item.needs_wider_plan);
    let of_session = all().find(|item| item.entry.session.as_str() == id);
    let wanted = match of_session {
        Some(item) => asker(state, item),
        None => Asker::Plan(plans::current(workspace, id)?.id()),
    };
    let items: Vec<_> = all().filter(|item| asker(state, item) == wanted).collect();
    if items.is_empty() {
        let cause = format!("nothing waits for an extension of {}", printable(id));
        return Err(InputError::new(cause)
            .hint("`kaizafs plan extend` adds anything else.")
            .into());
    }
    Ok(Widening { asker: wanted, items })
}

impl Item {
    /// The ID by which `review --extend` names its plan, or its run.
    pub fn extension_id(&self) -> String {
        self.entry
            .plan_hash
            .map_or_else(|| self.entry.session.to_string(), |plan| plan.short().to_string())
    }

    /// Whether a person means this item by its entry's number, its name or a directory above it.
    fn is_named(&self, name: &str) -> bool {
        name.parse().is_ok_and(|seq| self.has_seq(seq))
            || name == self.subject.to_string()
            || match &self.subject {
                Subject::Path(path) => RelPath::new(name).is_ok_and(|named| {
                    *path == named || path.is_within(&named) && !self.must_be_named()
                }),
                Subject::Target(Target::Host(endpoint)) => {
                    name == endpoint.name()
                        || name.parse().is_ok_and(|host: HostPattern| host.matches(endpoint))
                }
                Subject::Target(_) => false,
            }
    }
}

impl<'a> Widening<'a> {
    /// The items that `names` mean. No names mean all but protected paths and secrets.
    pub fn choose(&self, names: &[String]) -> Result<Vec<&'a Item>> {
        let waiting: Vec<_> = self.items.iter().map(|item| item.subject.to_string()).collect();
        let fault = |cause: String| {
            InputError::new(cause).hint(format!("Name any of these: {}", waiting.join(", ")))
        };
        if let Some(name) = names.iter().find(|name| !self.items.iter().any(|it| it.is_named(name)))
        {
            return Err(fault(format!("`{name}` does not wait for this plan")).into());
        }
        let is_chosen = |item: &&Item| match names {
            [] => !item.must_be_named(),
            names => names.iter().any(|name| item.is_named(name)),
        };
        let chosen: Vec<_> = self.items.iter().copied().filter(is_chosen).collect();
        if chosen.is_empty() {
            return Err(fault("a protected path or a secret is added only by name".into()).into());
        }
        Ok(chosen)
    }

    /// Prepares the plan that allows the chosen items too. Where no plan is active, it is a new one.
    pub fn prepare(&self, workspace: &Workspace, chosen: &[&Item]) -> Result<Prepared> {
        let mut more = Wanted::default();
        for item in chosen {
            more.add(&item.subject_in_worktree().wanted()?);
        }
        let now = Timestamp::now();
        let state = &workspace.context()?.state;
        let plan = match &self.asker {
            Asker::Plan(id) => state.plans.get(id),
            Asker::Session(_) => None,
        };
        if let Some(plan) = plan.filter(|plan| plan.ending.is_none()) {
            return plans::widen(workspace, &plan.id().to_string(), &more);
        }
        let names: Vec<_> = chosen.iter().map(|item| item.subject.to_string()).collect();
        let purpose = format!("Reach {}", names.join(", "));
        let text = plan::propose_wanted(&purpose, &more, Kind::Ordinary, now, None);
        let mut new = approve::prepare(workspace, "the new plan", text.as_bytes(), Kind::Ordinary)?;
        new.proposer = chosen.last().map(|item| item.entry.session.clone());
        new.notes.push(format!(
            "No active plan could be extended, so this is a new one. The run that asked has it at \
             once; start a later one with --plan {}.",
            new.plan.id.short()
        ));
        Ok(new)
    }
}
