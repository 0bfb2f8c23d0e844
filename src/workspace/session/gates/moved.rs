//! Findings that are not new, because they come with code that moves from another file.
//!
//! The paste may come before the cut or after it. So the other file is one that the session has read,
//! as it is now, or one that the session has changed, as it was before.

use std::collections::HashSet;

use rustix::fs::FileType;

use super::outputs::Outputs;
use crate::inspect::{self, Change, Finding, Progress, Rules};
use crate::ledger::{Filter, Outcome};
use crate::policy::Zone;
use crate::types::{Code, Content, RelPath, Result};
use crate::workspace::threads::health::OrLog;
use crate::workspace::{Body, Workspace};

/// The largest file that code is looked for in, or moves to.
const LARGEST_FILE: u64 = 1 << 20;
/// How much is searched for one refusal.
const MOST_BYTES: usize = 32 << 20;
/// How many of the session's newest entries are searched for what it has cut.
const RECENT_ENTRIES: usize = 200;

/// New content whose findings may have moved here.
pub struct Paste<'a> {
    pub path: &'a RelPath,
    pub content: &'a Body,
}

impl Paste<'_> {
    /// Keeps the findings that no other file had, beside the same line of code. `read` are the files
    /// that the session has read, the newest first.
    pub fn only_new(
        &self,
        workspace: &Workspace,
        outputs: &Outputs,
        read: Vec<RelPath>,
        mut findings: Vec<Finding>,
    ) -> Result<Vec<Finding>> {
        if findings.is_empty() || self.content.size() > LARGEST_FILE {
            return Ok(findings);
        }
        let rules = &workspace.context()?.rules;
        let content = self.content.read(0, usize::MAX)?;
        let own = lines(&content);
        let mut searched = 0;
        for (path, text) in self.sources(workspace, outputs, read)? {
            // A secret may move among the files that git publishes, and not into them.
            let is_private = workspace.storage.is_private(&path);
            findings.retain(|finding| {
                finding.code == Code::SecretDetected && is_private
                    || !self.comes_from(rules, finding, &own, (&path, &text))
            });
            searched += text.len();
            if findings.is_empty() || searched > MOST_BYTES {
                break;
            }
        }
        Ok(findings)
    }

    /// The other files in the same language that the code can have come from, each with its text.
    fn sources<'a>(
        &self,
        workspace: &'a Workspace,
        outputs: &'a Outputs,
        read: Vec<RelPath>,
    ) -> Result<impl Iterator<Item = (RelPath, Vec<u8>)> + use<'a>> {
        let policy = workspace.context()?.state.policy.clone();
        let mut seen = HashSet::from([self.path.clone()]);
        let is_alike = |path: &RelPath| {
            inspect::are_in_one_language(path, self.path) && policy.zone(path, false) != Zone::Free
        };
        let read: Vec<_> =
            read.into_iter().filter(|it| is_alike(it) && seen.insert(it.clone())).collect();
        let session = Some(workspace.id().clone());
        let last = Some(RECENT_ENTRIES);
        let filter = Filter { session, result: Some(Outcome::Ok), last, ..Filter::default() };
        let entries = workspace.query.entries(&filter)?.into_iter().rev();
        let entries = entries.filter(|it| it.landed() && !it.is_output());
        let cut = entries.filter_map(|entry| entry.path.zip(entry.before));
        let cut: Vec<_> = cut.filter(|(path, _)| is_alike(path) && path != self.path).collect();

        let read = read.into_iter().filter(|path| !outputs.contains(path, FileType::RegularFile));
        let now = read.filter_map(|path| {
            let text = workspace.tree.read(&path, LARGEST_FILE).or_log(format_args!("read {path}"));
            Some((path, text??))
        });
        let before = cut.into_iter().filter_map(|(path, digest)| {
            let stored =
                workspace.versions.get(&digest).ok().filter(|it| it.size() <= LARGEST_FILE)?;
            Some((path, stored.read(0, usize::MAX).or_log("read a version")?.into_owned()))
        });
        Ok(before.chain(now))
    }

    fn comes_from(
        &self,
        rules: &Rules,
        finding: &Finding,
        own: &[&[u8]],
        (path, text): (&RelPath, &[u8]),
    ) -> bool {
        let Some(at) = (finding.line as usize).checked_sub(1) else { return false };
        let line = own.get(at).map_or(&[][..], |line| line.trim_ascii());
        if line.is_empty() || memchr::memmem::find(text, line).is_none() {
            return false;
        }
        let theirs = lines(text);
        let [above, below] = neighbours(own, at);
        let is_same_place = |place: &usize| {
            let [their_above, their_below] = neighbours(&theirs, *place);
            theirs.get(*place).is_some_and(|it| it.trim_ascii() == line)
                && (above.is_some() && above == their_above
                    || below.is_some() && below == their_below)
        };
        // The line must be such a finding there too, which a note's or a test's may not be.
        let is_a_finding = |place: usize| {
            let without = theirs.iter().enumerate().filter(|(number, _)| *number != place);
            let old: Vec<u8> = without.flat_map(|(_, line)| line.iter().copied()).collect();
            let change = Change { path, old_path: path, old: &old, new: &text };
            let found = rules.judge(&change, &mut Progress::default()).or_log("judge moved code");
            let is_it = |it: &Finding| it.rule == finding.rule && it.action >= finding.action;
            found.is_some_and(|found| found.iter().any(is_it))
        };
        (0..theirs.len()).find(is_same_place).is_some_and(is_a_finding)
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// The nearest lines above and below that say something. A lone brace would match anywhere.
fn neighbours<'a>(lines: &[&'a [u8]], at: usize) -> [Option<&'a [u8]>; 2] {
    let has_words = |line: &&&[u8]| line.iter().filter(|it| it.is_ascii_alphanumeric()).count() > 2;
    let above = lines.iter().take(at).rfind(has_words);
    let below = lines.iter().skip(at + 1).find(has_words);
    [above, below].map(|line| line.map(|line| line.trim_ascii()))
}
