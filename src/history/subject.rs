//! What an entry that has no path is about.

use super::reached::Reached;
use crate::ledger::{
    Act, Entry, Filter, Launch, Outcome, SessionEndFacts, SessionStartFacts, Signed, Tool,
    TransferFacts, WorktreeFacts,
};
use crate::types::{Digest, Result, printable};
use crate::workspace::Workspace;
use crate::workspace::git_state::GitWork;

/// A few words, safe to print, for an entry whose tool and path do not say what it is about.
pub fn subject(workspace: &Workspace, entry: &Entry) -> Option<String> {
    match entry.tool {
        Tool::Reach => Reached::of(entry).map(|it| format!("{} {}", it.kind, it.name)),
        Tool::Accept | Tool::Reject => match Signed::of(entry)?.read().ok()?.act {
            Act::Accept { path, .. } => Some(path.to_string()),
            Act::Reject { rejection, .. } if !rejection.about.is_empty() => {
                Some(printable(rejection.about))
            }
            // Version 0.1.0 named only the refusal's line.
            Act::Reject { entry: line, .. } => {
                let refused = refusal_before(workspace, entry.seq, line)
                    .inspect_err(|cause| log::debug!("cannot find what was rejected: {cause}"))
                    .ok()??;
                refused.path.as_ref().map(ToString::to_string)
            }
            _ => None,
        },
        Tool::Fetch | Tool::Push => {
            let TransferFacts { url, remote, refs, .. } = entry.facts();
            let pushed = refs.iter().filter(|_| entry.tool == Tool::Push);
            let names = pushed.map(|moved| moved.name.trim_start_matches("refs/heads/"));
            let words: Vec<_> =
                [remote.as_deref().unwrap_or(&url)].into_iter().chain(names).collect();
            Some(printable(words.join(" ")))
        }
        Tool::Worktree => entry.try_facts().map(|facts: WorktreeFacts| facts.event.to_string()),
        Tool::GitRefs => Some(GitWork::of([entry]).lines().join("; ")),
        Tool::SessionStart => match entry.facts::<SessionStartFacts>().launch? {
            Launch::Run(program) => Some(printable(program)),
            Launch::Check => Some("a check".into()),
            Launch::Guard(of) => Some(format!("guards .git for {}", printable(of))),
        },
        Tool::SessionEnd => match entry.facts() {
            SessionEndFacts { crashed: true, .. } => Some("killed".into()),
            SessionEndFacts { status, .. } => Some(format!("exit {}", status?)),
        },
        _ => None,
    }
}

/// The refusal whose line has this hash, if it is among the few thousand before entry `seq`.
fn refusal_before(workspace: &Workspace, seq: u64, hash: Digest) -> Result<Option<Entry>> {
    let result = Some(Outcome::Refused);
    for last in [50, 5_000] {
        let filter =
            Filter { result, before_seq: Some(seq), last: Some(last), ..Filter::default() };
        for line in workspace.query.find(&filter)? {
            let line = line?;
            if Digest::of(&line.text) == hash {
                return Ok(line.entry().ok());
            }
        }
    }
    Ok(None)
}
