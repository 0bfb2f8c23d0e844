//! Seeded mutations of real ledgers, packs and plans. `KAIZA_FUZZ_ROUNDS` makes the run longer.

use std::fs;

use kaizafs::ledger::{Entry, Home};
use kaizafs::plan::{self, Plan};
use kaizafs::types::{Domains, Scope};
use kaizafs::workspace::{Site, Workspace};
use kaizafs::{history, state::State};

use crate::support::plan_text;
use crate::{planned, session};

const TOKENS: [&str; 24] = [
    "\"",
    "\\",
    "\n",
    "\r",
    "\0",
    "{",
    "[",
    "]",
    ":",
    ",",
    "null",
    "-1",
    "18446744073709551615",
    "../",
    "é",
    "\u{feff}",
    "---\n",
    "&a ",
    "*a",
    "!",
    "```",
    "9999-12-31T23:59:59Z",
    "\\ud800",
    "**/{",
];

struct Mutator(u64);

impl Mutator {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound.max(1)
    }

    fn mutate(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len());
            let (end, from) = (bytes.len().min(at + self.below(12)), self.below(original.len()));
            let new = match self.below(4) {
                0 => Vec::new(),
                1 => vec![self.below(256) as u8],
                2 => original[from..original.len().min(from + self.below(200))].to_vec(),
                _ => TOKENS[self.below(TOKENS.len())].into(),
            };
            bytes.splice(at..end, new);
        }
        bytes
    }
}

fn rounds(usual: usize) -> std::ops::Range<usize> {
    0..usual * std::env::var("KAIZA_FUZZ_ROUNDS").map_or(1, |times| times.parse().unwrap())
}

#[test]
fn a_mutated_plan_is_read_or_refused() {
    let more = "EXPIRES: 2999-01-11\nLEVEL: L1\nALLOW: [stub.marker]\nPHASES: [{name: a, scope: [src/], checks: [make]}]";
    let seeds = [
        plan_text("src/, \"!src/*.rs\"", more),
        "# Title\n\n**Scope:** `src/`\n\nPurpose: Tidy\n".into(),
    ];
    let (mut mutator, now) = (Mutator(1), jiff::Timestamp::now());
    for round in rounds(1500) {
        let bytes = mutator.mutate(seeds[round % 2].as_bytes());
        plan::lint(&bytes, &Domains::new(), now);
        if let Ok(plan) = Plan::parse(&bytes) {
            let _ = Scope::compile(&plan.scope, &Domains::new());
        }
        if let Ok(completed) = plan::complete(&bytes, now) {
            assert_eq!(
                Plan::parse(&completed.bytes),
                Ok(completed.plan),
                "{}",
                bytes.escape_ascii()
            );
        }
    }
}

#[test]
fn no_mutated_ledger_verifies_and_no_mutated_pack_gives_wrong_bytes() {
    let (project, options) = planned("src/");
    session(
        &project,
        &options,
        "seq 5000 > src/a.txt; mv src/lib.rs src/b.rs; echo x > locked/b || true",
    );
    let site = Site::find(&Home::at(project.dir.join("kaiza")), &project.root).unwrap();
    let (path, mut mutator) = (project.ledger_path(), Mutator(2));
    let original = fs::read(&path).unwrap();
    let lines: Vec<_> = original.split(|&byte| byte == b'\n').collect();
    for round in rounds(3000) {
        if let Ok(entry) =
            serde_json::from_slice::<Entry>(&mutator.mutate(lines[round % lines.len()]))
        {
            let _ =
                State::default().apply(&entry, kaizafs::state::Signatures::Unchecked, &|digest| {
                    site.store.document(digest)
                });
            assert_eq!(
                serde_json::from_slice::<Entry>(&serde_json::to_vec(&entry).unwrap()).unwrap(),
                entry
            );
        }
    }
    for bytes in rounds(40).map(|_| mutator.mutate(&original)).filter(|bytes| *bytes != original) {
        fs::write(&path, &bytes).unwrap();
        kaizafs::ledger::Index::discard(&site.store.ledger_index_file()).unwrap();
        assert!(!history::verify(&Workspace::open(site.clone()).unwrap()).unwrap().ok);
    }

    fs::write(&path, original).unwrap();
    let (path, text) =
        (site.store.dir().join("versions.pack"), fs::read(project.root.join("src/a.txt")).unwrap());
    let original = fs::read(&path).unwrap();
    for _ in rounds(20) {
        fs::write(&path, mutator.mutate(&original)).unwrap();
        kaizafs::ledger::Versions::discard_index(&site.store).unwrap();
        let (workspace, name) =
            (Workspace::open(site.clone()).unwrap(), kaizafs::types::Digest::of(&text));
        let read = workspace.versions.read(&name).ok();
        assert!(read.as_ref().is_none_or(|read| *read == text));
        assert!(read.is_some() || !workspace.versions.intact(true).unwrap().contains(&name.into()));
    }
}
