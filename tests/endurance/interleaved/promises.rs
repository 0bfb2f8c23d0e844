//! What has been promised so far, and the checks of that against the real tree and the ledger.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::ops::{LOG, REVIEWED, TOPS, all_files, is_within};
use crate::files::{Listing, Replay, list};
use crate::support::Project;

pub struct Promises {
    /// Lines that a `close` or an `fsync` accepted. Each must land, or be in review.
    pub saved: Vec<String>,
    /// Lines that were appended to the log. Each must stay there, or be in review.
    pub appended: Vec<String>,
    /// Lines that were appended in the review zone. Each must be in review.
    pub waiting: Vec<String>,
    /// Lines that were written in `out`. While it is free a `close` may accept any of them, and
    /// that verdict stands if the policy changes before they land.
    pub written_in_out: Vec<String>,
    /// The path of each refusal in the ledger, as far as it has been read.
    pub refused: Vec<String>,
    pub broken: Vec<String>,
    /// The calls that were denied: the operation's number, and the paths that it named.
    denied: Vec<(usize, Vec<String>)>,
    /// The stubs that are no news: they were there when their path stopped being free, or have
    /// been reported.
    known_stubs: BTreeSet<String>,
    out_is_free: bool,
    replay: Replay,
    /// `src`, according to the ledger and the outside edits.
    recorded: Listing,
    /// The entries that gave a file in `src` new content.
    landings: Vec<u64>,
    outside_scope: Listing,
}

/// Lists every path in the real tree with its mode and content, but for one.
pub fn snapshot(project: &Project, except: &str) -> BTreeSet<(String, (u32, Option<String>))> {
    let all = TOPS.iter().flat_map(|top| list(&project.root, top).unwrap());
    all.filter(|(path, _)| path != except).collect()
}

/// Returns each stub in a real file below a directory, with the file's path.
fn stubs(project: &Project, dir: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for path in all_files().into_iter().filter(|path| is_within(path, dir)) {
        let text = fs::read_to_string(project.root.join(&path)).unwrap_or_default();
        let stubs = text.split_inclusive('\n').filter(|line| line.contains("TODO"));
        found.extend(stubs.map(|stub| (path.clone(), stub.to_owned())));
    }
    found
}

impl Promises {
    pub fn new(project: &Project) -> Self {
        Self {
            saved: Vec::new(),
            appended: Vec::new(),
            waiting: Vec::new(),
            written_in_out: Vec::new(),
            refused: Vec::new(),
            broken: Vec::new(),
            denied: Vec::new(),
            known_stubs: BTreeSet::new(),
            out_is_free: true,
            replay: Replay::from_now(project),
            recorded: list(&project.root, "src").unwrap(),
            landings: Vec::new(),
            outside_scope: list(&project.root, "locked").unwrap(),
        }
    }

    /// Notes a broken promise and goes on, so that one run shows them all.
    pub fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.broken.extend((!holds).then(otherwise));
    }

    pub fn expect_refusal(&mut self, now: usize, paths: &[&str]) {
        self.denied.push((now, paths.iter().map(|path| path.to_string()).collect()));
    }

    pub fn note_outside_edit(&mut self, project: &Project, path: &str) {
        self.recorded.extend(list(&project.root, "src").unwrap().remove_entry(path));
    }

    pub fn set_out_free(&mut self, project: &Project, free: bool) {
        if self.out_is_free && !free {
            self.known_stubs.extend(stubs(project, "out").into_iter().map(|(_, stub)| stub));
            self.known_stubs.extend(self.written_in_out.drain(..));
        }
        self.out_is_free = free;
    }

    pub fn check_for_stubs(&mut self, project: &Project) {
        let governed = if self.out_is_free { &["src"][..] } else { &["src", "out"] };
        for (path, stub) in governed.iter().flat_map(|dir| stubs(project, dir)) {
            let is_new = self.known_stubs.insert(stub.clone());
            self.require(!is_new, || format!("the real {path} holds {stub:?}"));
        }
    }

    /// Waits for closed saves to land, and checks that the ledger replays to the tree.
    pub fn settle(&mut self, project: &Project) {
        project.settle();
        for entry in self.replay.entries().collect::<Vec<_>>() {
            let Some(path) = entry["path"].as_str() else { continue };
            if entry["result"] == "refused" {
                self.refused.push(path.into());
            } else if entry["tool"] != "drift" {
                self.apply(path, &entry);
            }
        }
        let real = list(&project.root, "src").unwrap();
        let recorded = std::mem::replace(&mut self.recorded, real.clone());
        let paths: BTreeSet<_> = real.keys().chain(recorded.keys()).collect();
        for path in paths {
            let agree = real.get(path) == recorded.get(path);
            self.require(agree, || format!("the real {path} is not as the ledger says"));
        }
    }

    /// Replays a change, as far as it concerns `src`.
    fn apply(&mut self, path: &str, entry: &Value) {
        let side = |mode: &str, content: &str| {
            let mode = u32::from_str_radix(entry[mode].as_str()?, 8).unwrap();
            Some((mode, entry[content].as_str().map(str::to_owned)))
        };
        if let Some(from) = entry["from"].as_str() {
            self.recorded.remove(from);
        }
        // A change of times has no modes.
        if !is_within(path, "src") || (entry["mode"].is_null() && entry["before_mode"].is_null()) {
            return;
        }
        let follows = self.recorded.remove(path) == side("before_mode", "before");
        self.require(follows, || format!("entry {} starts from another {path}", entry["seq"]));
        self.recorded.extend(side("mode", "after").map(|after| (path.to_owned(), after)));
        if entry["after"].is_string() && entry["after"] != entry["before"] {
            self.landings.extend(entry["seq"].as_u64());
        }
    }

    /// Checks what is due once every session has ended, and fails if any promise was broken.
    pub fn check_at_end(&mut self, project: &Project) {
        self.settle(project);
        self.check_for_stubs(project);
        self.check_lines(project);
        for (when, paths) in std::mem::take(&mut self.denied) {
            let names = |at: &String| paths.iter().any(|path| is_within(at, path));
            let is_recorded = self.refused.iter().any(names);
            self.require(is_recorded, || format!("the ledger lacks the refusal at {when}"));
        }
        let is_untouched = list(&project.root, "locked").unwrap() == self.outside_scope;
        self.require(is_untouched, || "something changed outside the scope".into());
        let verified = project.sh("kaizafs verify");
        self.require(verified.status == 0, || format!("{verified:?}"));
        assert!(self.broken.is_empty(), "broken promises:\n{}", self.broken.join("\n"));
        println!("{} saves, {} refusals", self.saved.len(), self.refused.len());
        assert!(self.saved.len() > 10, "too little was saved to show anything");
    }

    fn check_lines(&mut self, project: &Project) {
        let diffs = self.landings.iter().map(|seq| format!("kaizafs diff --entry {seq}\n"));
        let history = project.sh(&format!("set -e\n{}", diffs.collect::<String>())).stdout;
        let review = project.sh("kaizafs review --list").stdout;
        let log = fs::read_to_string(project.root.join(LOG)).unwrap();
        let reviewed = fs::read_to_string(project.root.join(REVIEWED)).unwrap();
        let adds = |patch: &str, line: &str| patch.contains(&format!("\n+{line}"));
        for line in self.saved.clone() {
            let is_kept = adds(&history, &line) || adds(&review, &line);
            self.require(is_kept, || format!("the saved {line:?} neither landed nor is in review"));
        }
        for line in self.appended.clone() {
            let is_kept = log.contains(&line) || adds(&review, &line);
            self.require(is_kept, || format!("the appended {line:?} is in neither log nor review"));
        }
        for line in self.waiting.clone() {
            self.require(adds(&review, &line), || format!("the waiting {line:?} is not in review"));
        }
        let mut seen = BTreeSet::new();
        for line in log.lines() {
            self.require(seen.insert(line), || format!("{line:?} is in the log twice"));
        }
        self.require(reviewed.lines().count() == 1, || format!("{reviewed:?} landed unreviewed"));
    }
}
