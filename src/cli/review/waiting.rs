//! What waits for an approver, as a terminal shows it.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use crate::cli::terminal::colour::Ink;
use crate::ops::plans::proposal::{self, Proposal};
use crate::ops::review::{self, Change, Item};
use crate::types::{PlanId, Result, WorktreeName, count, printable};
use crate::workspace::Workspace;

/// How much of a diff is shown until all of it is asked for.
const FIRST_LINES: usize = 80;
const FIRST_BYTES: usize = 16 << 10;

pub enum Waiting {
    Proposal(Box<Proposal>),
    Refusal(Box<Item>),
}

/// A proposal that has been edited is a new one.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Proposal(PathBuf, PlanId),
    Refusal(u64),
}

impl Serialize for Waiting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(tag = "kind", rename = "proposal")]
        struct Tagged<'a> {
            #[serde(flatten)]
            proposal: &'a Proposal,
        }
        match self {
            Self::Proposal(proposal) => Tagged { proposal }.serialize(serializer),
            Self::Refusal(item) => item.serialize(serializer),
        }
    }
}

impl Waiting {
    /// Proposals come first: an agent may be idle until one is approved.
    pub fn all(workspace: &Workspace) -> Result<Vec<Self>> {
        let proposals = proposal::waiting(workspace)?.into_iter().map(Box::new).map(Self::Proposal);
        let refusals = review::pending(workspace)?.into_iter().map(Box::new).map(Self::Refusal);
        Ok(proposals.chain(refusals).collect())
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Proposal(it) => Key::Proposal(it.file.location.clone(), it.file.hash),
            Self::Refusal(item) => Key::Refusal(item.seq()),
        }
    }

    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Proposal(_) => None,
            Self::Refusal(item) => Some(item),
        }
    }

    /// Writes it for a list, with the commands that answer it.
    pub fn list(&self, workspace: &Workspace, ink: &Ink, out: &mut dyn Write) -> io::Result<()> {
        let item = match self {
            Self::Proposal(proposal) => return show_proposal(proposal, ink, out),
            Self::Refusal(item) => item,
        };
        let seq = item.seq();
        let change = Change::of(workspace, item).map_err(io::Error::other)?;
        if show_change(workspace, &change, false, ink, out)? {
            writeln!(out, "  All of it: kaizafs diff --entry {seq}")?;
        }
        let accept = change.can_be_accepted().then(|| format!("--accept {seq}"));
        let extend =
            item.needs_wider_plan.then(|| format!("--extend {} {seq}", item.extension_id()));
        let answers: Vec<_> =
            accept.into_iter().chain(extend).chain([format!("--reject {seq}")]).collect();
        writeln!(out, "  To answer: kaizafs review {}\n", answers.join(", or "))
    }
}

/// How many there are of each kind, as a sentence.
pub fn tally(all: &[Waiting]) -> String {
    let of_kind =
        |kind: &str| all.iter().filter_map(Waiting::item).filter(|it| it.kind() == kind).count();
    let proposals = count(all.iter().filter(|it| it.item().is_none()).count(), "proposal");
    let reach = [("host", "host"), ("secret", "secret"), ("branch", "pushed ref")];
    let reach = reach.into_iter().filter(|(kind, _)| of_kind(kind) > 0);
    let reach: String =
        reach.map(|(kind, noun)| format!(", {}", count(of_kind(kind), noun))).collect();
    format!("{proposals}{reach} and {} to review.", count(of_kind("change"), "change"))
}

fn place(worktree: Option<&WorktreeName>) -> String {
    worktree.map(|name| format!(" in worktree {}", printable(name.to_string()))).unwrap_or_default()
}

pub fn show_proposal(proposal: &Proposal, ink: &Ink, out: &mut dyn Write) -> io::Result<()> {
    let file = &proposal.file;
    let title = ink.strong(format_args!("proposal {}{}", file.path, place(file.worktree.as_ref())));
    writeln!(out, "{title}")?;
    let prepared = match &proposal.prepared {
        Ok(prepared) => prepared,
        Err(problem) => return writeln!(out, "  It cannot be approved as it is: {problem}\n"),
    };
    let asked = prepared.asks_for();
    let entries: Vec<_> = asked.scope.iter().cloned().chain(asked.reach.flags()).collect();
    let adds = if prepared.adds.is_some() { ", adding" } else { "" };
    let purpose = printable(&prepared.plan.purpose);
    writeln!(out, "  {purpose}{adds} [{}]\n", printable(entries.join(", ")))
}

/// Writes a refusal, its diff and its cautions. Returns whether a part of the diff is left out.
pub fn show_change(
    workspace: &Workspace,
    change: &Change,
    whole: bool,
    ink: &Ink,
    out: &mut dyn Write,
) -> io::Result<bool> {
    let item = change.item;
    let worktree = place(item.entry.worktree.as_ref());
    let title = ink.strong(format_args!("entry {}{worktree}: {}", item.seq(), item.action()));
    // The notice's last line is advice for the writer, and not for an approver.
    let notice = item.refusal.to_string();
    let notice = notice.rsplit_once('\n').map_or(&*notice, |(notice, _)| notice);
    writeln!(out, "{title} {}", ink.notice(notice))?;
    if item.each().count() > 1 {
        writeln!(out, "  It is answered as one: {}.", item.title())?;
    }
    let diff = change.diff(workspace).map_err(io::Error::other)?;
    let lines = || diff.split_inclusive(|byte| *byte == b'\n');
    let first = lines().take(FIRST_LINES).map(<[u8]>::len).sum::<usize>().min(FIRST_BYTES);
    let (shown, folded) = diff.split_at(if whole { diff.len() } else { first });
    write!(out, "{}", ink.diff(shown))?;
    if !folded.is_empty() {
        let more = count(folded.split_inclusive(|byte| *byte == b'\n').count(), "more line");
        writeln!(out, "{}", ink.doubtful(format_args!("  ... and {more}.")))?;
    }
    for caution in change.cautions(workspace).map_err(io::Error::other)? {
        writeln!(out, "  {}", ink.doubtful(caution))?;
    }
    Ok(!folded.is_empty())
}
