//! A plan to sign: every byte of it, beside the files that it covers.

use maud::{Markup, html};

use crate::ops::plans::approve::{Coverage, Prepared};
use crate::ops::plans::{self, proposal};
use crate::ops::review;
use crate::types::{Domains, Error, PlanId, RelPath, Result, Scope};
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
    let gone = || Error::input(format!("there is no proposal at {path}"));
    match proposal::at(workspace, &path)?.ok_or_else(gone)?.prepared {
        Ok(prepared) => offer(dashboard, prepared, Some(&path)),
        Err(problem) => {
            let bytes = proposal::read(workspace, &path)?.ok_or_else(gone)?;
            Ok(fixed(
                &path,
                html! {
                    p.lead { "This proposal cannot be approved as it is." }
                    (parts::problem(&problem))
                    section.card { (document(&bytes)) }
                },
            ))
        }
    }
}

/// Offers a wider plan, which also covers all that was refused for this one's scope.
pub fn extension(dashboard: &Dashboard, id: PlanId) -> Result<Markup> {
    let more = review::outside_scope(&dashboard.pending()?, id);
    if more.is_empty() {
        return Err(Error::input(format!("nothing waits on the scope of plan {}", id.short())));
    }
    let mut wider =
        plans::widen(&dashboard.workspace, &id.to_string(), &crate::plan::Wanted::paths(&more))?;
    wider.notes.push(format!("It adds {}.", more.join(", ")));
    offer(dashboard, wider, None)
}

/// Shows a prepared plan, with the button that signs it.
fn offer(dashboard: &Dashboard, prepared: Prepared, file: Option<&RelPath>) -> Result<Markup> {
    let plan = &prepared.plan;
    let coverage = prepared.coverage(&dashboard.workspace)?;
    let domains = &dashboard.workspace.context()?.state.policy.domains;
    let shown = html! {
        @if let Some(file) = file {
            p.lead { "Proposed in " (parts::path(file)) ". To turn it down, delete that file." }
        }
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
                (document(&prepared.bytes))
            }
            section.card #covers {
                h2 {
                    "What it covers"
                    span {
                        @if coverage.more { "over " }
                        (amount(coverage.files.len(), "file")) " today"
                    }
                }
                @for entry in &plan.scope { (covered(entry, &coverage, domains)) }
            }
        }
    };
    let purpose = plan.purpose.clone();
    let number = dashboard.offers.make(Offer::Plan(Box::new(prepared)));
    let button = html! { button.primary data-act={ "approve/" (number) } { "Approve" } };
    Ok(fixed(purpose, html! { (shown) (signing(dashboard, button)) }))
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
