//! What undoing a plan or a session would do, and the buttons that do it.

use maud::{Markup, html};

use super::plans::ask_first;
use super::sessions;
use crate::history::{self, Preview, Target};
use crate::ops::history::sessions::Sessions;
use crate::ops::history::undo::{AllWorktrees, LaterWork, verb};
use crate::state::Standing;
use crate::types::{Result, SessionId, WorktreeName};
use crate::web::offers::Offer;
use crate::web::parts::{self, amount, fixed, signing};
use crate::web::query::Query;
use crate::web::text::text;
use crate::web::{Dashboard, session_undo};
use crate::workspace::git_state::{GitSteps, in_git_dir};

/// The part of an undo that lies in one worktree.
type Part<'a> = (Option<WorktreeName>, &'a Preview);

pub fn of_plan(dashboard: &Dashboard, standing: &Standing, query: &Query) -> Result<Markup> {
    if let Some(question) = ask_first(dashboard, standing, "undo", query)? {
        return Ok(question);
    }
    let id = standing.id();
    let title = format!("Undo: {}", standing.plan().purpose);
    let subject = html! { "plan " (parts::plan_link(id)) };
    let preview = history::preview(&dashboard.workspace, &Target::Plan(id))?;
    let Some(shown) = steps(&subject, &[(None, &preview)]) else {
        return Ok(fixed(title, nothing_left(&subject)));
    };
    let has_later_work = preview.has_later_work();
    let number = dashboard.offers.make(Offer::Undo(id, preview));
    let buttons = buttons(has_later_work, |later_work| {
        Ok(match later_work {
            LaterWork::Refuse => format!("undo/{number}"),
            LaterWork::Keep => format!("undo-keeping/{number}"),
            LaterWork::Overwrite => format!("undo-overwriting/{number}"),
        })
    })?;
    Ok(fixed(title, html! { (shown) (signing(dashboard, buttons)) }))
}

pub fn of_session(dashboard: &Dashboard, id: &SessionId) -> Result<Markup> {
    let brief = Sessions::new(&dashboard.workspace, &[])?.brief_of(id)?;
    let title = format!("Undo: {}", sessions::title(&brief));
    let subject = html! { "session " (parts::session_link(id)) };
    let plan = |later_work| -> Result<_> {
        let invocation = dashboard.invocation.afresh()?;
        let undo = AllWorktrees::plan(&invocation, Target::Session(id.clone()), later_work)?;
        Ok(session_undo::Offer { invocation, session: id.clone(), undo })
    };
    // The page shows the very steps that one button takes, and the other takes fewer.
    let whole = plan(LaterWork::Overwrite)?;
    let parts = whole.undo.parts.iter();
    let parts: Vec<_> = parts.map(|(at, undo)| (at.site.worktree_name(), undo.preview())).collect();
    let has_later_work = parts.iter().any(|(_, preview)| preview.has_later_work());
    let notes = html! {
        @if brief.ended.is_none() { p.note.warn { "This session is still running." } }
        @for name in &whole.undo.gone {
            p.note { "Worktree " code { (text(name)) } " is gone, so its files are left out." }
        }
    };
    let Some(shown) = steps(&subject, &parts) else {
        return Ok(fixed(title, html! { (nothing_left(&subject)) (notes) }));
    };
    let whole = dashboard.session_undos.offer(whole)?;
    let buttons = buttons(has_later_work, |later_work| match later_work {
        LaterWork::Keep => dashboard.session_undos.offer(plan(later_work)?),
        LaterWork::Refuse | LaterWork::Overwrite => Ok(whole.clone()),
    })?;
    Ok(fixed(title, html! { (shown) (notes) (signing(dashboard, buttons)) }))
}

fn nothing_left(subject: &Markup) -> Markup {
    html! { p.lead { "Nothing is left to undo of " (subject) "." } }
}

/// The buttons, each with the action that `action` gives for its choice.
fn buttons(has_later_work: bool, action: impl Fn(LaterWork) -> Result<String>) -> Result<Markup> {
    Ok(html! {
        @if has_later_work {
            button.primary data-act=(action(LaterWork::Keep)?) { "Undo, but keep later work" }
            button.danger data-act=(action(LaterWork::Overwrite)?) { "Undo, and overwrite it" }
        } @else {
            button.primary data-act=(action(LaterWork::Refuse)?) { "Undo" }
        }
    })
}

/// What would be put back, if anything would.
fn steps(subject: &Markup, parts: &[Part]) -> Option<Markup> {
    let previews = || parts.iter().map(|(_, preview)| preview);
    let paths = previews().map(|preview| preview.reversal.steps.len()).sum();
    let later = previews().map(|preview| preview.later_work.len()).sum();
    previews().any(|preview| !preview.reversal.is_empty()).then(|| html! {
        p.lead {
            "This puts " (amount(paths, "path")) " back as before " (subject)
            ". The store keeps what is there now."
        }
        section.card {
            table {
                @for (worktree, preview) in parts {
                    @for step in &preview.reversal.steps {
                        tr {
                            td { span.tag { (verb(step)) } }
                            td.wide { (parts::path(&step.path)) (parts::worktree(worktree.as_ref())) }
                            td {
                                @if preview.later_work.contains(&step.path) {
                                    span.tag.warn { "later work" }
                                }
                            }
                        }
                    }
                    @for what in preview.reversal.git.iter().flat_map(in_git) {
                        tr { td { span.tag.accent { "git" } } td.wide { (text(what)) } td {} }
                    }
                }
            }
        }
        @if later > 0 {
            p.note.warn { "Something else has changed " (amount(later, "path")) " since." }
        }
        @for what in previews().flat_map(|preview| &preview.careful.later_work) {
            p.note.warn { "Something else has changed " (text(what)) " since." }
        }
    })
}

/// What the steps do to one repository, in words.
fn in_git(GitSteps { git_dir, refs, stash, staged, .. }: &GitSteps) -> Vec<String> {
    let refs = refs.iter().filter(|moved| moved.old != moved.new).map(|moved| match &moved.new {
        Some(new) => format!("set {} to {new}", moved.subject()),
        None => format!("remove {}", moved.subject()),
    });
    let stash = stash.iter().map(|change| {
        format!("{} {}", if change.dropped { "drop" } else { "restore" }, change.subject())
    });
    let staged = staged.iter().filter(|change| change.old != change.new).count();
    let staged = (staged > 0).then(|| format!("revert {}", amount(staged, "staged path")));
    refs.chain(stash).chain(staged).map(|what| what + &in_git_dir(git_dir)).collect()
}
