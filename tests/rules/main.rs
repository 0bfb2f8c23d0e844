//! Gate 4's rules, through the library, `kaizafs check` and a mount.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "helpers of tests")]

#[path = "../support/mod.rs"]
mod support;

mod assertions;
mod changes;
mod check;
mod corpus;
mod growing;
mod limits;
mod mounted;
mod policy;
mod secrets;
mod training;

use kaizafs::inspect::{Change, Finding, Progress, Rules};
use kaizafs::policy::Policy;
use kaizafs::types::{InputError, RelPath};

fn compile(policy: &str) -> Result<Rules, InputError> {
    Rules::compile(&Policy::parse(policy.as_bytes())?.rules)
}

fn defaults() -> Rules {
    compile("{}").unwrap()
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

fn judge(rules: &Rules, name: &str, old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Vec<Finding> {
    let (path, old, new) = (path(name), old.as_ref(), new.as_ref());
    let change = Change { path: &path, old_path: &path, old: &old, new: &new };
    rules.judge(&change, &mut Progress::default()).unwrap()
}

/// Each finding as `rule:line`.
fn brief(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|finding| format!("{}:{}", finding.rule, finding.line)).collect()
}

/// Letters and digits that look random, so that this repository holds nothing like a secret.
fn noise(seed: u8, len: usize) -> String {
    let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let states = std::iter::successors(Some(u32::from(seed)), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    states
        .skip(1)
        .take(len)
        .map(|state| char::from(alphabet[(state >> 16) as usize % 62]))
        .collect()
}

fn token(seed: u8) -> String {
    format!("ghp_{}", noise(seed, 36))
}

fn private_key(seed: u8) -> String {
    let (first, second) = (noise(seed, 64), noise(seed + 1, 64));
    format!("-----BEGIN PRIVATE KEY-----\n{first}\n{second}\n-----END PRIVATE KEY-----\n")
}
