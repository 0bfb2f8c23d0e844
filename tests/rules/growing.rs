//! A file that is judged while it is written.

use kaizafs::inspect::{Change, Finding, Progress, Rules};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::corpus::{FINDINGS, FINE, REWORDED, STUBS, cases};
use crate::{brief, compile, defaults, judge, path, private_key, token};

const POLICY: &str = r#"
rules:
  csp: refuse
  port: {forbid: '\b27017\b'}
  last: {forbid: 'x$'}
  no-f: {pattern: 'f($$$)', language: [python, rust]}
  leaks:
    gitleaks: |
      [[rules]]
      id = "acme"
      regex = 'acme_[0-9]+'
      keywords = ["acme_"]
      allowlists = [{regexTarget = "line", regexes = ["TODO"]}]
"#;

const NAMES: [&str; 14] = [
    "a.rs", "a.py", "a.tsx", "a.go", "A.java", "a.cpp", "A.cs", "a.rb", "a.sh", "a.html", "a.hs",
    "a.php", "a.txt", "script",
];

fn certain(
    rules: &Rules,
    name: &str,
    old: &[u8],
    new: &[u8],
    progress: &mut Progress,
) -> Vec<Finding> {
    let path = path(name);
    rules.certain(&Change { path: &path, old_path: &path, old: &old, new: &new }, progress).unwrap()
}

fn verdict(
    rules: &Rules,
    name: &str,
    old: &[u8],
    new: &[u8],
    progress: &mut Progress,
) -> Vec<String> {
    let path = path(name);
    let change = Change { path: &path, old_path: &path, old: &old, new: &new };
    brief(&rules.judge(&change, progress).unwrap())
}

/// Whole cases in any language, among scraps that open and close strings, comments and blocks.
fn text() -> impl Strategy<Value = Vec<u8>> {
    let whole: Vec<String> = [STUBS, REWORDED, FINDINGS, FINE]
        .into_iter()
        .flat_map(cases)
        .map(|case| case.text)
        .collect();
    let scraps = r#"" ' ` """ /* */ // # { } ( ) ; : \ ${ <<EOF EOF <script> </script> <!-- --> r#" '} TODO TODO: S todo!() 27017 x acme_1 é #!/bin/sh"#;
    let mut scraps: Vec<String> = scraps.split(' ').map(String::from).collect();
    scraps.extend(["\n", "\n", "\r\n", " ", "\0", "<b style=a onclick='b'>"].map(String::from));
    scraps.extend([token(1), private_key(2)]);
    let padding = (prop::sample::select(vec![" ", "a ", "\n", "b = 1;\n\n"]), 0..40_000usize)
        .prop_map(|(unit, len)| unit.repeat(len / unit.len()));
    let piece = prop_oneof![10 => prop::sample::select(whole), 30 => prop::sample::select(scraps), 1 => padding];
    prop::collection::vec(piece, 0..20).prop_map(|pieces| pieces.concat().into_bytes())
}

fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_refusal_at_write_stands_at_close(
        name in prop::sample::select(&NAMES[..]),
        (shared, old, new) in (text(), text(), text()),
        keeps_shared: bool,
        steps in prop::collection::vec(1..60usize, 1..20),
    ) {
        let rules = compile(POLICY).unwrap();
        let old = [if keeps_shared { &shared[..] } else { &[] }, &old].concat();
        let new = [shared, new].concat();
        let at_close = judge(&rules, name, &old, &new);
        let (mut progress, mut written) = (Progress::default(), 0);
        for step in steps.iter().cycle() {
            written = new.len().min(written + step * (1 + new.len() / 3000));
            for early in certain(&rules, name, &old, &new[..written], &mut progress) {
                // Only so many findings of one rule are reported.
                let of_rule: Vec<_> = at_close.iter().filter(|late| late.rule == early.rule).collect();
                let stands = |late: &&Finding| (late.line, late.action) == (early.line, early.action);
                prop_assert!(of_rule.iter().any(stands) || of_rule.len() >= 20, "{early:?} after {written}");
            }
            if written == new.len() {
                break;
            }
        }
        prop_assert_eq!(verdict(&rules, name, &old, &new, &mut progress), brief(&at_close));
    }

    #[test]
    fn what_is_remembered_never_changes_a_verdict(
        name in prop::sample::select(&NAMES[..]),
        old in text(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>(), text()), 1..5),
    ) {
        let rules = compile(POLICY).unwrap();
        let (mut new, mut progress) = (old.clone(), Progress::unchanged_up_to(old.len() as u64));
        for (place, cuts, more) in edits {
            if cuts {
                new.truncate(place.index(new.len() + 1));
                progress.rewind(new.len() as u64);
            }
            new.extend(more);
            let afresh = brief(&judge(&rules, name, &old, &new));
            prop_assert_eq!(verdict(&rules, name, &old, &new, &mut progress), afresh);
        }
    }
}

#[test]
fn one_write_of_a_stub_or_a_secret_is_certain() {
    let (quoted, key) = (format!("key = \"{}\"", token(1)), private_key(1));
    for (name, text, rule) in [
        ("src/f.rs", "fn f() { todo!() }\n", "stub.unimplemented:1"),
        ("src/f.rs", "fn f() { todo!() }", "stub.unimplemented:1"),
        ("src/f.rs", "todo!()\n", "stub.unimplemented:1"),
        ("src/o.rs", "// TODO\n", "stub.marker:1"),
        ("src/o.rs", "// TODO: finish", "stub.marker:1"),
        ("a.py", "def f():\n    raise NotImplementedError\n", "stub.unimplemented:2"),
        ("a.js", "a();\n// ... rest of the code unchanged ...\n", "stub.elision:2"),
        ("a.toml", &quoted, "secret.token:1"),
        ("id", &key, "secret.private-key:1"),
    ] {
        let found = certain(&defaults(), name, b"old\n", text.as_bytes(), &mut Progress::default());
        assert_eq!(brief(&found), [rule], "{text}");
    }
}

#[test]
fn what_later_bytes_could_cancel_is_not_certain() {
    for (name, start, rest) in [
        ("a.rs", "// TODO", "S are listed here\n"),
        ("a.py", "def f():\n    pass\n", "    return 1\n"),
        ("a.py", "raise NotImplemented", "Error('subclass this')\n"),
    ] {
        let rules = defaults();
        assert_eq!(judge(&rules, name, "", start).len(), 1, "{start}");
        assert_eq!(certain(&rules, name, b"", start.as_bytes(), &mut Progress::default()), []);
        assert_eq!(judge(&rules, name, "", format!("{start}{rest}")), []);
    }
}
