//! The pages, by their addresses, and the bar above them.

mod approval;
mod counts;
mod feed;
mod ledger;
mod overview;
mod plans;
mod search;
mod sessions;
mod task;
mod undo;
mod waiting;
pub mod worktrees;

use jiff::Timestamp;
use maud::{Markup, html};

use super::Dashboard;
use super::query::{Query, parse};
use super::text::text;
use crate::ops::plans::proposal;
use crate::ops::status::running;
use crate::types::{Digest, Error, Result};

pub fn view(dashboard: &Dashboard, page: &[&str], query: &Query) -> Result<Markup> {
    let plan = |id| dashboard.workspace.plans.named(id);
    let session = |id| dashboard.workspace.query.session(id);
    match page {
        [] | [""] => overview::page(dashboard),
        ["waiting"] => waiting::list(dashboard, query),
        ["waiting", "proposal"] => approval::proposal(dashboard, query),
        ["waiting", "extend", id] => approval::extension(dashboard, id, query),
        ["waiting", seq] => waiting::change(dashboard, parse(seq, "entry")?, query),
        ["feed"] => feed::list(dashboard, query),
        ["feed", seq] => feed::entry(dashboard, parse(seq, "entry")?, query),
        ["plans"] => plans::list(dashboard, query),
        ["plans", id] => plans::plan(dashboard, &plan(id)?, query),
        ["plans", id, "diff"] => plans::changes(dashboard, &plan(id)?, query),
        ["plans", id, "undo"] => undo::of_plan(dashboard, &plan(id)?, query),
        ["sessions"] => sessions::list(dashboard, query),
        ["sessions", id] => sessions::session(dashboard, &session(id)?, query),
        ["sessions", id, "diff"] => sessions::changes(dashboard, &session(id)?, query),
        ["sessions", id, "undo"] => undo::of_session(dashboard, &session(id)?),
        ["worktrees"] => worktrees::list(dashboard),
        ["worktrees", name] => worktrees::page(dashboard, name, query),
        ["counts"] => counts::page(dashboard),
        ["ledger"] => ledger::page(dashboard),
        _ => Err(Error::input("there is no such page")),
    }
}

/// The bar above the pages. A tab asks for it every second, and renders a live page again whenever
/// it differs.
pub fn nav(dashboard: &Dashboard) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let end = workspace.ledger.end()?;
    let proposals: Vec<_> = proposal::unanswered(workspace)?.iter().map(|it| it.hash).collect();
    let waiting = proposals.len() + dashboard.pending().map_or(0, |items| items.len());
    let status = dashboard.verifier.status();
    let verified = status.last.as_ref().map(|pass| pass.time);
    // Sessions are killed, charts move on and plans expire with no entry to say so.
    let sessions: Vec<_> = running(workspace)?.into_iter().map(|session| session.id).collect();
    let minute = Timestamp::now().as_second() / 60;
    let state = (end, proposals, verified, status.percent, sessions, minute);
    let stamp = Digest::of(format!("{state:?}"));
    let root = &workspace.site.root;
    let name = root.file_name().unwrap_or(root.as_os_str()).as_encoded_bytes();
    Ok(html! {
        nav aria-label="Pages" data-stamp=(stamp.short()) data-waiting=(waiting) {
            span.name { (text(name)) }
            a href="#/" data-key="1" { "Overview" }
            a href="#/waiting" data-key="2" {
                "Waiting" @if waiting > 0 { " " span.badge { (waiting) } }
            }
            a href="#/feed" data-key="3" { "Feed" }
            a href="#/plans" data-key="4" { "Plans" }
            a href="#/counts" data-key="5" { "Counts" }
            a href="#/sessions" data-key="7" { "Sessions" }
            a href="#/worktrees" data-key="8" { "Worktrees" }
            a.state href="#/ledger" data-key="6" { "Ledger " (ledger::verdict(&status)) }
        }
    })
}
