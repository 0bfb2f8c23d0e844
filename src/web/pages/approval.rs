//! A plan to sign: every byte of it, beside the files that it covers.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::waiting::reject_button;
use crate::ops::plans::approve::{Coverage, Prepared};
use crate::ops::plans::proposal::Proposal;
use crate::ops::review;
use crate::types::{Domains, Error, Result, Scope, WorktreeName};
use crate::web::Dashboard;
use crate::web::offers::Offer;
use crate::web::parts::{self, amount, fixed, signing};
use crate::web::query::Query;
use crate::web::text::{document, text};

/// Up to this many files are in view at once. A longer list is folded.
const UNFOLDED: usize = 12;

pub fn proposal(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let path = query.path()?.unwrap_or_default();
    let name = query.get::<String>("worktree")?.map(|name| WorktreeName::new(&name));
    let mut files = workspace.plans.proposals()?.into_iter();
    let file = files.find(|file| file.path == path && file.worktree == name);
    let file = file.ok_or_else(|| Error::input(format!("there is no proposal at {path}")))?;
    let proposal = Proposal::of(workspace, file);
    let (title, shown) = match &proposal.prepared {
        Ok(prepared) => (prepared.plan.purpose.clone(), plan(dashboard, prepared)?),
        Err(problem) => (
            path.to_string(),
            html! {
                p.lead { "This proposal cannot be approved as it is." }
                (parts::problem(problem))
                section.card { (document(&proposal.file.bytes)) }
            },
        ),
    };
    let can_be_approved = proposal.prepared.is_ok();
    let number = dashboard.offers.make(Offer::Proposal(Box::new(proposal)));
    let buttons = html! {
        @if can_be_approved { button.primary data-act={ "approve/" (number) } { "Approve" } }
        (reject_button(&format!("decline/{number}")))
    };
    let lead = html! { p.lead { "Proposed in " (parts::path(&path)) (parts::worktree(name.as_ref())) "." } };
    Ok(fixed(title, html! { (lead) (shown) (signing(dashboard, buttons)) }))
}

/// Offers a wider plan over the entries that `items` lists, with a link to take each in or out.
pub fn extension(dashboard: &Dashboard, id: &str, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let pending = dashboard.pending()?;
    let widening = review::widening(workspace, &pending, id)?;
    let names = query.get::<String>("items")?.unwrap_or_default();
    let names: Vec<_> = names.split_terminator(',').map(str::to_owned).collect();
    let chosen = widening.choose(&names)?;
    let wider = widening.prepare(workspace, &chosen)?;
    let seqs: BTreeSet<_> = chosen.iter().map(|item| item.seq()).collect();
    let toggled = |seq| {
        let seqs: Vec<_> = seqs.symmetric_difference(&[seq].into()).map(u64::to_string).collect();
        format!("#/waiting/extend/{id}{}", query.with("items", seqs.join(",")))
    };
    let choices = html! {
        section.card #choices {
            h2 { "What waits for this plan" }
            @for item in &widening.items {
                p.entry {
                    code { (text(item.subject.to_string())) }
                    @if item.must_be_named() { span.tag.bad { (item.refusal.code) } }
                    @match (seqs.contains(&item.seq()), seqs.len()) {
                        (true, 1) => span.quiet { "added" },
                        (true, _) => a href=(toggled(item.seq())) { "Leave out" },
                        (false, _) => a href=(toggled(item.seq())) { "Add too" },
                    }
                }
            }
        }
    };
    let shown = plan(dashboard, &wider)?;
    let purpose = wider.plan.purpose.clone();
    let number = dashboard.offers.make(Offer::Plan(Box::new(wider)));
    let button = html! { button.primary data-act={ "approve/" (number) } { "Approve" } };
    let choices = html! { @if widening.items.len() > 1 { (choices) } };
    Ok(fixed(purpose, html! { (choices) (shown) (signing(dashboard, button)) }))
}

/// Shows a prepared plan. Of an extension it shows what is added, and folds the rest.
fn plan(dashboard: &Dashboard, prepared: &Prepared) -> Result<Markup> {
    let plan = &prepared.plan;
    let asked = prepared.asks_for();
    let coverage = prepared.coverage(&dashboard.workspace)?;
    let domains = &dashboard.workspace.context()?.state.policy.domains;
    Ok(html! {
        @if !coverage.protected.is_empty() {
            p.note.bad {
                "It names protected paths, which make other programs run code: "
                (parts::scope(&coverage.protected))
            }
        }
        @if !prepared.notes.is_empty() {
            div.note.warn[!plan.allow.is_empty()] {
                @for note in &prepared.notes { p { (text(note)) } }
            }
        }
        div.columns {
            section.card {
                h2 {
                    "What you sign" span { "plan " code #id title=(plan.id) { (plan.id.short()) } }
                }
                @if prepared.adds.is_some() {
                    details {
                        summary.entry { "The same plan as before, with these additions" }
                        (document(&prepared.bytes))
                    }
                } @else {
                    (document(&prepared.bytes))
                }
            }
            section.card #covers {
                h2 {
                    @if prepared.adds.is_some() { "What it adds" } @else { "What it covers" }
                    span {
                        @if coverage.more { "over " }
                        (amount(coverage.files.len(), "file")) " today"
                    }
                }
                @for entry in &asked.scope { (covered(entry, &coverage, domains)) }
                @for (title, entries) in asked.reach.lists() {
                    @for entry in entries { p.entry { code { (text(entry)) } span.quiet { (title) } } }
                }
            }
        }
    })
}

/// One entry of a scope, with the files that it covers.
fn covered(entry: &String, coverage: &Coverage, domains: &Domains) -> Markup {
    let alone = Scope::compile(std::slice::from_ref(entry), domains).unwrap_or_default();
    let files: Vec<_> = coverage.files.iter().filter(|path| alone.covers(path)).collect();
    let summary = match files.len() {
        _ if entry.trim_start().starts_with('!') => "left out".to_owned(),
        _ if coverage.protected.contains(entry) => "protected".to_owned(),
        0 if coverage.more => "not counted".to_owned(),
        0 => "no file yet".to_owned(),
        files => amount(files, "file"),
    };
    let line = html! { code { (text(entry)) } span.quiet { (summary) } };
    html! {
        @if files.is_empty() {
            p.entry { (line) }
        } @else {
            details open[files.len() <= UNFOLDED] {
                summary.entry { (line) }
                ul { @for path in files { li { (parts::path(path)) } } }
            }
        }
    }
}
