//! Pieces that several pages have.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::Dashboard;
use super::query::{Query, escape};
use super::text::text;
use crate::state::Status;
use crate::types::{Error, PlanId, RelPath, Result, SessionId, WorktreeName, count, local_time};

/// Rows in one page of a list.
pub const PAGE: usize = 100;

/// A page that is rendered again when something has happened.
pub fn live(title: impl AsRef<[u8]>, body: Markup) -> Markup {
    html! { article data-live { h1 { (text(title)) } (body) } }
}

/// A page that stays as it was first rendered. Any page from which something is signed must.
pub fn fixed(title: impl AsRef<[u8]>, body: Markup) -> Markup {
    html! { article { h1 { (text(title)) } (body) } }
}

/// A number with its thousands marked: `1,234,567`.
pub fn number(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", number(thousands), value % 1000),
    }
}

pub fn amount(value: usize, noun: &str) -> String {
    count(number(value as u64), noun)
}

/// A number in bold, and then what it counts, as [`amount`] has them.
pub fn figure(value: u64, noun: &str) -> Markup {
    let amount = amount(value as usize, noun);
    let (number, noun) = amount.split_once(' ').unwrap_or_default();
    html! { b { (number) } " " (noun) }
}

/// A local time, with its date unless that is today's.
pub fn time(time: Timestamp) -> Markup {
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system());
    let then = local(time);
    let format = if then.date() == local(Timestamp::now()).date() { "%T" } else { "%F %R" };
    html! { time datetime=(time) title=(local_time(time)) { (then.strftime(format)) } }
}

pub fn path(path: &RelPath) -> Markup {
    html! { code { @if path.is_root() { "." } @else { (text(path)) } } }
}

pub fn scope(entries: &[String]) -> Markup {
    html! { @for entry in entries { code.chip { (text(entry)) } " " } }
}

pub fn plan_link(id: PlanId) -> Markup {
    html! { a href={ "#/plans/" (id) } { code { (id.short()) } } }
}

pub fn session_link(id: &SessionId) -> Markup {
    html! { a href={ "#/sessions/" (escape(id)) } { code { (text(id)) } } }
}

/// Names a linked worktree, after what happened there.
pub fn worktree(name: Option<&WorktreeName>) -> Markup {
    html! { @if let Some(name) = name { span.quiet { " in worktree " code { (text(name)) } } } }
}

pub fn status(status: Status) -> Markup {
    html! { span.tag.good[status == Status::Active].bad[status == Status::Revoked] { (status) } }
}

/// Shows an error. Other people's text in it is escaped for a terminal already, which is safe here
/// too.
pub fn problem(error: &Error) -> Markup {
    html! { pre.note.bad role="alert" { (error) } }
}

/// The part of a list that the address asks for, and links to the rest.
pub fn paged<'a, T>(all: &'a [T], address: &str, query: &Query) -> Result<(&'a [T], Markup)> {
    let start = query.get("from")?.unwrap_or(0).min(all.len());
    let end = all.len().min(start + PAGE);
    let link = |from| format!("#{address}{}", query.with("from", from));
    let links = html! {
        @if end - start < all.len() {
            p.more {
                @if start > 0 { a href=(link(start.saturating_sub(PAGE))) { "Previous" } }
                span { (start + 1) "–" (end) " of " (number(all.len() as u64)) }
                @if end < all.len() { a href=(link(end)) { "Next" } }
            }
        }
    };
    Ok((all.get(start..end).unwrap_or_default(), links))
}

/// The buttons that sign something, with the key that would, or what keeps it from signing.
pub fn signing(dashboard: &Dashboard, buttons: Markup) -> Markup {
    match dashboard.invocation.signer() {
        Err(error) => problem(&error),
        Ok(signer) => html! {
            div.actions {
                (buttons)
                span.quiet {
                    "Signs with " code { (format!("{:.19}", signer.public().fingerprint())) } "."
                    @if signer.may_ask() {
                        " If the key needs a passphrase, you are asked in the terminal where "
                        code { "kaizafs ui" } " runs."
                    }
                }
            }
        },
    }
}
