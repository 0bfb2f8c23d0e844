//! Large, padded and hostile files. Work is counted in bytes read, not in seconds.

use std::borrow::Cow;
use std::cell::Cell;
use std::io;

use kaizafs::inspect::{Change, Progress, Rules};
use kaizafs::types::Content;

use crate::{brief, compile, defaults, judge, path, token};

/// Counts what is read of it.
#[derive(Default)]
struct Metered {
    bytes: Vec<u8>,
    total: Cell<usize>,
    largest: Cell<usize>,
}

impl Metered {
    fn new(text: String) -> Self {
        Self { bytes: text.into_bytes(), ..Self::default() }
    }
}

impl Content for Metered {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Cow<'_, [u8]>> {
        let bytes = Content::read(&self.bytes, offset, len)?;
        self.total.set(self.total.get() + bytes.len());
        self.largest.set(self.largest.get().max(bytes.len()));
        Ok(bytes)
    }
}

fn verdict(
    rules: &Rules,
    name: &str,
    old: &dyn Content,
    new: &dyn Content,
    progress: &mut Progress,
) -> Vec<String> {
    brief(
        &rules
            .judge(&Change { path: &path(name), old_path: &path(name), old, new }, progress)
            .unwrap(),
    )
}

#[test]
fn padding_and_stray_bytes_hide_nothing() {
    let rules =
        compile("rules: {port: {forbid: '27017'}, f: {pattern: 'fetch($A)', language: rust}}")
            .unwrap();
    let secret = format!("\"{}\"", token(1));
    let findings = [
        ("todo!()", "stub.unimplemented"),
        ("// TODO: finish", "stub.marker"),
        (secret.as_str(), "secret.token"),
        ("27017", "port"),
        ("; fn g() { fetch(1); }", "f"),
    ];
    // Each length puts the finding across the end of a window, or of a statement's buffer.
    for len in [2045, 32_765, 36_861, 300_000] {
        for unit in [" ", "\n", "\0", "a();", "/* é */"] {
            let padding = unit.repeat(len / unit.len());
            for (text, rule) in findings {
                let file = [b"\xff\0 ", padding.as_bytes(), text.as_bytes(), b"\0\n"].concat();
                let found = judge(&rules, "a.rs", "", file);
                assert_eq!(
                    found.iter().map(|found| &found.rule).collect::<Vec<_>>(),
                    [rule],
                    "{len} of {unit:?}"
                );
                assert!(found[0].excerpt.as_ref().is_none_or(|excerpt| excerpt.len() < 500));
            }
        }
    }
    let gap = " ".repeat(100_000);
    assert_eq!(judge(&rules, "a.rs", "", format!("//{gap}TODO\ntodo!{gap}()")).len(), 2);
}

#[test]
fn deep_nesting_hides_nothing() {
    let rules = compile("rules: {same: {pattern: '$A == $A', language: javascript}}").unwrap();
    for (open, close) in [("{", "}"), ("(", ")"), ("`${", "}`"), ("if (a) {", "}")] {
        let nest = |inner| format!("{}{inner}{}", open.repeat(20_000), close.repeat(20_000));
        let found = brief(&judge(&rules, "a.js", "", format!("{}\n// TODO: finish\n", nest("a"))));
        assert_eq!(found, ["stub.marker:2"], "{open}");
        let found = judge(&rules, "a.js", "", nest("a == a"));
        assert!(found.iter().any(|found| found.rule == "same"), "{open}");
    }
}

#[test]
fn a_flood_of_one_rule_is_bounded_and_hides_no_other() {
    let flood: String = (0..40_000).map(|number| format!("// TODO: item {number}\n")).collect();
    let found = judge(&defaults(), "a.rs", "", format!("{flood}todo!()\n"));
    assert_eq!(
        (found.len(), found[20].rule.as_str(), found[20].line),
        (21, "stub.unimplemented", 40_001)
    );

    let line = format!("f(\"{}\");\n", token(1));
    let found = judge(
        &defaults(),
        "a.rs",
        "",
        format!("#[test]\nfn t() {{\n{}}}\n{line}", line.repeat(99)),
    );
    assert_eq!(
        found.last().map(|last| (last.line, last.action)),
        Some((103, kaizafs::inspect::Action::Refuse))
    );
}

#[test]
fn each_of_many_appends_reads_a_bounded_amount() {
    let rules = compile("rules: {stub.marker: warn, port: {forbid: '27017'}}").unwrap();
    // The second file is inside an unclosed string at every close.
    for start in ["// TODO: finish\n", "let s = \"\n"] {
        let (mut new, mut progress) = (Metered::new(start.into()), Progress::default());
        for _ in 0..5000 {
            new.bytes.extend(format!("call({});\n", "argument, ".repeat(20)).bytes());
            verdict(&rules, "a.rs", &Vec::new(), &new, &mut progress);
        }
        assert!(new.total.get() < 5000 * 20_000, "{} bytes read", new.total.get());
    }
}

#[test]
fn an_append_to_a_large_file_is_judged_in_windows() {
    let text = "a line of a log\n".repeat(1 << 19);
    let (old, new) = (Metered::new(text.clone()), Metered::new(format!("{text}clean\n")));
    let mut told = Progress::unchanged_up_to(old.size());
    assert!(verdict(&defaults(), "a.log", &old, &new, &mut told).is_empty());
    assert!(old.total.get() + new.total.get() < 100_000);

    let new = Metered::new(format!("{text}{}\n", token(1)));
    assert_eq!(
        verdict(&defaults(), "a.log", &old, &new, &mut Progress::default()),
        ["secret.token:524289"]
    );
    assert!(new.largest.get() <= 256 << 10 && new.total.get() < 3 * text.len());
}

#[test]
fn overwriting_the_end_of_a_large_file_reads_only_the_end_again() {
    let mut new = Metered::new(format!("{}// TODO: finish\n", "let a = 1;\n".repeat(200_000)));
    let (rules, mut progress) = (defaults(), Progress::default());
    assert_eq!(verdict(&rules, "a.rs", &Vec::new(), &new, &mut progress), ["stub.marker:200001"]);
    let at = new.bytes.len() - "TODO: finish\n".len();
    new.bytes[at..at + 4].copy_from_slice(b"Done");
    progress.rewind(at as u64);
    new.total.set(0);
    assert!(verdict(&rules, "a.rs", &Vec::new(), &new, &mut progress).is_empty());
    assert!(new.total.get() < 300_000);
}

#[test]
fn content_that_ends_early_is_an_error() {
    struct Short;
    impl Content for Short {
        fn size(&self) -> u64 {
            1000
        }

        fn read(&self, _: u64, _: usize) -> io::Result<Cow<'_, [u8]>> {
            Ok(Cow::Borrowed(b"a\n"))
        }
    }
    let change = Change { path: &path("a"), old_path: &path("a"), old: &Vec::new(), new: &Short };
    assert!(defaults().judge(&change, &mut Progress::default()).is_err());
}
