//! A repository with diverging branches, and the two ways to run a command in it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use crate::support::{Project, Ran};

/// Makes a commit's id depend on nothing but its content and parents, and defines `add`.
const ENVIRONMENT: &str =
    "export GIT_{AUTHOR,COMMITTER}_DATE='2026-01-01T00:00:00Z' GIT_EDITOR=true
    export GIT_{AUTHOR,COMMITTER}_NAME=Test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.invalid
    add() { echo \"$1\" >> $2 && echo added $1; }; export -f add";

const REFUSAL: &str = r#""result":"refused""#;
const MOVE: &str = r#""trusted":"#;

pub struct Repository {
    project: Project,
    plan: String,
    ledger: PathBuf,
    story: RefCell<Vec<String>>,
}

pub struct State {
    /// HEAD, the refs, the stash, the index, the open operation and the files, one a line.
    pub facts: BTreeSet<String>,
    /// Every commit and every unique line that the person could still get at.
    pub work: BTreeSet<String>,
}

pub struct Outcome {
    /// All that git and the notices said is in `stdout`.
    pub ran: Ran,
    pub state: State,
    pub refusals: usize,
    /// How many paths moved to a trusted tree.
    pub moves: usize,
}

impl State {
    pub fn has(&self, text: &str) -> bool {
        self.facts.iter().any(|fact| fact.contains(text))
    }

    /// Returns the facts about files outside each worktree's `src`.
    pub fn outside_src(&self) -> Vec<&String> {
        let is_outside = |fact: &&String| fact.starts_with("file ") && !fact.contains("/src");
        self.facts.iter().filter(is_outside).collect()
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.story.borrow().iter().for_each(|line| println!("{line}"));
        }
    }
}

impl Repository {
    pub fn new(scope: &str) -> Self {
        let project = Project::bare();
        project.sh(&format!("{ENVIRONMENT}\n{}", include_str!("setup.sh"))).ok();
        fs::write(project.dir.join("state.sh"), include_str!("state.sh")).unwrap();
        project.sh("kaizafs init").ok();
        let plan = project.approve(scope);
        let ledger = project.ledger_path();
        Self { project, plan, ledger, story: RefCell::default() }
    }

    /// Runs one of the person's commands in the real tree.
    pub fn outside(&self, command: &str) {
        if !command.is_empty() {
            let ran = self.project.sh(&format!("{ENVIRONMENT}\n{command}"));
            self.story.borrow_mut().push(format!("person: {command} -> {}", ran.status));
        }
    }

    /// Returns the git command that has stopped half way, or `conflict`, or nothing.
    pub fn unfinished(&self) -> String {
        let script = "cd .git
            if [ -e rebase-apply ]; then echo am
            elif [ -e rebase-merge ]; then echo rebase
            elif [ -e MERGE_HEAD ]; then echo merge
            elif [ -e REVERT_HEAD ]; then echo revert
            elif [ -e CHERRY_PICK_HEAD -o -e sequencer ]; then echo cherry-pick
            elif [ \"$(git ls-files -u)\" ]; then echo conflict; fi";
        self.project.sh(script).ok()
    }

    pub fn state(&self) -> State {
        self.state_within("")
    }

    /// Runs a command in a copy of the repository, which it sees at the real one's path.
    pub fn on_bare_disk(&self, command: &str) -> Outcome {
        let within = "bwrap --dev-bind / / --bind $DIR/copy $ROOT --chdir $ROOT";
        self.project.sh("rm -rf $DIR/copy && cp -a $ROOT $DIR/copy").ok();
        let ran = self.run_within(within, command);
        Outcome { ran, state: self.state_within(within), refusals: 0, moves: 0 }
    }

    pub fn in_run(&self, command: &str) -> Outcome {
        let earlier = (self.count(REFUSAL), self.count(MOVE));
        let ran = self.run_within(&format!("kaizafs run --plan {} --", self.plan), command);
        let refusals = self.count(REFUSAL) - earlier.0;
        let told = format!("agent:  {command} -> {}, {refusals} refusals", ran.status);
        self.story.borrow_mut().push(told);
        Outcome { ran, state: self.state(), refusals, moves: self.count(MOVE) - earlier.1 }
    }

    pub fn verify(&self) {
        self.project.sh("git fsck && kaizafs verify").ok();
    }

    pub fn person_ran(&self, command: &str) -> bool {
        self.story.borrow().iter().any(|line| line.starts_with("person") && line.contains(command))
    }

    /// How often the ledger has this text.
    fn count(&self, text: &str) -> usize {
        fs::read_to_string(&self.ledger).unwrap().matches(text).count()
    }

    /// Runs a command in a process group of its own, and waits for all of that group to end.
    /// `git status` comes first because a copy's index has to be refreshed.
    fn run_within(&self, within: &str, command: &str) -> Ran {
        let script = format!(
            "{ENVIRONMENT}; git status >/dev/null; git -C tree status >/dev/null; : > .git/calls
            set -o pipefail; env --default-signal=INT setsid -w bash -c \"$0\" 2>&1 | cat"
        );
        let arguments = shlex::try_join(["bash", "-c", &script, command]).unwrap();
        Ran { script: command.into(), ..self.project.sh(&format!("{within} {arguments}")) }
    }

    fn state_within(&self, within: &str) -> State {
        let said = self.project.sh(&format!("{within} bash $DIR/state.sh")).ok();
        let (facts, work) = said.split_once("\nWORK\n").unwrap();
        let lines = |text: &str| text.lines().map(str::to_owned).collect();
        State { facts: lines(facts), work: lines(work) }
    }
}
