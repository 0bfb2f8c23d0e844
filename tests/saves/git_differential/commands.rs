//! The seeded choice of what the agent and the person do next.
//!
//! In a command, BRANCH and FILE stand for a seeded choice, and LINE for a line that is unique.
//! `add` appends a line to a file.

use super::rig::Dice;

/// Each is dealt once before any comes again. Nothing follows a git command that could be refused
/// and would have saved work, unless by `&&`.
const AGENT: &[&str] = &[
    "add 'LINE  ' FILE; git commit -am Work",
    "add 'LINE  ' src/LINE.txt; git add -A && git commit -m Work",
    "git switch BRANCH",
    "git switch shapes || git switch main",
    "git switch --recurse-submodules BRANCH",
    "git -c checkout.workers=3 -c checkout.thresholdForParallelism=1 switch BRANCH",
    "git -c checkout.workers=3 -c checkout.thresholdForParallelism=1 reset --hard BRANCH",
    "add LINE FILE; git stash",
    "add LINE src/LINE.txt; git stash -u",
    "git stash pop",
    "git stash && git switch BRANCH && git stash pop",
    "git rebase BRANCH",
    "git rebase --autostash BRANCH",
    "git merge BRANCH",
    "git merge --autostash BRANCH",
    "git pull --rebase --autostash origin main",
    "git pull --no-rebase --autostash origin main",
    "git cherry-pick BRANCH~ BRANCH",
    "git revert HEAD",
    "git format-patch -2 --stdout BRANCH > .git/patch; git am -3 .git/patch",
    "git show BRANCH | git apply",
    "git reset --hard",
    "git restore --source BRANCH src locked",
    "git checkout BRANCH -- .",
    "git clean -fd",
    "git rm -r FILE src/dir",
    "git mv FILE src/LINE.txt",
    "git mv src/many src/moved || git mv src/moved src/many",
    "git submodule update --init",
    "cd src/sub && test -e .git && add LINE s.txt && git commit -am Work",
    "cd tree && git switch --detach BRANCH",
    "cd tree && add LINE FILE; git stash && git reset --hard BRANCH && git stash pop",
];

/// How to go on with an OPERATION that has stopped.
const ENDINGS: &[&str] = &[
    "git OPERATION --abort",
    "git OPERATION --abort || git OPERATION --quit",
    "grep -rlZ '^<<<<<<<' src | xargs -0r sed -i '/^[<=>]\\{7\\}/d'
     git add -A && git OPERATION --continue",
];

/// What is done in the real tree between the agent's commands. It may fail.
const PERSON: &[&str] = &[
    "add LINE FILE",
    "add LINE FILE; git add FILE",
    "add LINE src/LINE.txt",
    "add LINE FILE; git commit -am Work",
    "git commit -am Work",
    "add LINE FILE; git stash",
    "git stash; git switch BRANCH",
    "cd ../mate; add LINE FILE; git commit -am Work; git push",
];

/// What the person also does where refusals are wanted.
const OBSTACLES: &[&str] = &[
    "add LINE locked/a.txt",
    "add LINE locked/LINE.txt",
    "add '// TODO: LINE' src/code.rs",
    "cd ../mate; add LINE locked/a.txt; git commit -am Work; git push",
    "cd ../mate; sed -i '1i // LINE' src/code.rs; git commit -am Work; git push",
];

/// What the person does, and a command of the agent's that is then refused half way.
const TRAPS: &[(&str, &str)] = &[
    ("add LINE locked/a.txt; add LINE src/LINE.txt", "git stash -u"),
    ("add LINE locked/a.txt", "git rebase --autostash BRANCH"),
    (
        "add LINE locked/a.txt",
        "AFTER_STASH='add LINE src/b.txt; git stash push src/b.txt' git stash",
    ),
    (
        "git stash; git switch --detach left; add '// TODO: LINE' src/code.rs",
        "git merge --no-ff wide",
    ),
    (
        "git stash; git switch --detach origin/main; add LINE src/b.txt; git commit -am Work
         add '// TODO: LINE' src/code.rs
         cd ../mate; sed -i '1i // LINE' src/code.rs; git commit -am Work; git push",
        "git pull --rebase --autostash origin main",
    ),
    ("git stash; git switch --detach left", "add LINE FILE; git rebase --autostash stub"),
];

pub struct Commands {
    dice: Dice,
    with_obstacles: bool,
    /// The turns that are still to be dealt. In most, the person's part is left to chance.
    deck: Vec<(Option<&'static str>, &'static str)>,
    lines: usize,
}

impl Commands {
    pub fn new(seed: u64, with_obstacles: bool) -> Self {
        Self { dice: Dice(seed), with_obstacles, deck: Vec::new(), lines: 0 }
    }

    /// Picks the person's next command, and the agent's after it. `unfinished` names the
    /// operation that is open, if any.
    pub fn next_turn(&mut self, unfinished: &str) -> (String, String) {
        let (person, agent) = match unfinished {
            "" => self.deal(),
            "conflict" => (None, self.dice.pick(&["git reset --hard", "git add -A"])),
            _ => (None, self.dice.pick(ENDINGS)),
        };
        let person = person.unwrap_or_else(|| match self.dice.below(10) {
            0..4 => self.dice.pick(PERSON),
            4..6 if self.with_obstacles => self.dice.pick(OBSTACLES),
            _ => "",
        });
        (self.fill(person), self.fill(agent).replace("OPERATION", unfinished))
    }

    fn deal(&mut self) -> (Option<&'static str>, &'static str) {
        if self.deck.is_empty() {
            self.deck.extend(AGENT.iter().map(|agent| (None, *agent)));
            let traps = TRAPS.iter().filter(|_| self.with_obstacles);
            self.deck.extend(traps.map(|(person, agent)| (Some(*person), *agent)));
        }
        self.deck.swap_remove(self.dice.below(self.deck.len()))
    }

    /// Picks the call of a filter or hook at which git gets a SIGINT, if it is to get one.
    pub fn interruption(&mut self) -> Option<usize> {
        (self.dice.below(4) == 0).then(|| 1 + self.dice.below(5))
    }

    fn fill(&mut self, command: &str) -> String {
        let branches = ["main", "left", "right", "shapes", "wide", "stub"];
        let branch = self.dice.pick(&branches[..5 + usize::from(self.with_obstacles)]);
        let file = self.dice.pick(&["src/a.txt", "src/b.txt", "src/c.txt"]);
        self.lines += 1;
        let line = format!("line-{:04}", self.lines);
        command.replace("BRANCH", branch).replace("FILE", file).replace("LINE", &line)
    }
}
