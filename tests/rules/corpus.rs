//! The labelled cases in `corpus/`.

use kaizafs::inspect::Action;

use crate::{brief, defaults, judge};

pub const STUBS: &str = include_str!("corpus/stubs.txt");

pub const REWORDED: &str = include_str!("corpus/reworded.txt");
const LOOK_ALIKES: &str = include_str!("corpus/look_alikes.txt");
const VARIED: &str = include_str!("corpus/varied.txt");
const VARIED_LOOK_ALIKES: &str = include_str!("corpus/varied_look_alikes.txt");
const MISSED: &str = include_str!("corpus/missed.txt");
pub const FINDINGS: &str = include_str!("corpus/findings.txt");
pub const FINE: &str = include_str!("corpus/fine.txt");

#[derive(Clone, Debug)]
pub struct Case {
    pub path: &'static str,
    /// Empty for good code.
    pub rule: &'static str,
    pub text: String,
}

pub fn cases(file: &'static str) -> impl Iterator<Item = Case> {
    file.split("\n--- ").skip(1).map(|case| {
        let (header, text) = case.split_once('\n').unwrap();
        let (path, rule) = header.split_once(' ').unwrap_or((header, ""));
        Case { path, rule, text: format!("{}\n", text.trim_end()) }
    })
}

fn mislabelled(file: &'static str) -> Vec<String> {
    let rules = defaults();
    let wrong = cases(file).filter_map(|case| {
        let found = judge(&rules, case.path, "", &case.text);
        let right = match case.rule {
            "" => found.is_empty(),
            rule => found.iter().any(|finding| finding.rule == rule),
        };
        (!right)
            .then(|| format!("--- {} {} {:?}\n{}", case.path, case.rule, brief(&found), case.text))
    });
    wrong.collect()
}

#[test]
fn each_finding_has_its_rule() {
    let wrong = [STUBS, FINDINGS].map(mislabelled).concat();
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn nineteen_stubs_in_twenty_are_refused() {
    let rules = defaults();
    let all: Vec<Case> = [STUBS, VARIED, MISSED].into_iter().flat_map(cases).collect();
    let refused = all.iter().filter(|case| {
        judge(&rules, case.path, "", &case.text).iter().any(|found| found.action == Action::Refuse)
    });
    let refused = refused.count();
    println!("{refused} of {} stubs are refused", all.len());
    assert!(all.len() >= 300 && refused * 20 >= all.len() * 19);
}

/// Prints what becomes of each stub in the file that `CASES` names, or else in `reworded.txt`.
#[test]
fn score() {
    let named = std::env::var_os("CASES").map(|path| std::fs::read_to_string(path).unwrap());
    // The first line of a file need not be a title.
    let file = named.as_ref().map_or(REWORDED, |text| format!("\n{text}").leak());
    let rules = defaults();
    let [mut refused, mut warned, mut missed] = [0; 3];
    for Case { path, text, .. } in cases(file) {
        let (count, verdict) = match judge(&rules, path, "", &text).iter().map(|it| it.action).max()
        {
            Some(Action::Refuse) => (&mut refused, None),
            Some(Action::Warn) => (&mut warned, Some("warned")),
            None => (&mut missed, Some("missed")),
        };
        *count += 1;
        if let Some(verdict) = verdict {
            print!("--- {path} {verdict}\n{text}");
        }
    }
    let all = refused + warned + missed;
    println!("{all} cases: {refused} refused, {warned} warned, {missed} missed");
    assert!(all > 0);
    assert!(named.is_some() || refused * 10 >= all * 9 && missed * 20 <= all);
}

#[test]
fn good_code_in_the_shape_of_a_stub_is_not_refused() {
    let rules = defaults();
    for Case { path, text, .. } in [LOOK_ALIKES, VARIED_LOOK_ALIKES].into_iter().flat_map(cases) {
        let found = judge(&rules, path, "", &text);
        assert!(found.iter().all(|finding| finding.rule != "stub.hollow"), "{text}");
    }
}

#[test]
fn good_code_has_no_finding() {
    let wrong = mislabelled(FINE);
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn a_file_is_judged_the_same_however_it_is_saved() {
    let rules = defaults();
    for Case { path, text, .. } in
        [STUBS, REWORDED, VARIED, FINDINGS, FINE].into_iter().flat_map(cases)
    {
        let plain = brief(&judge(&rules, path, "", &text));
        let mut forms = vec![text.replace('\n', "\r\n").into_bytes(), text.trim_end().into()];
        // A script's first two bytes must be `#!`.
        if !text.starts_with("#!/") {
            let marked = format!("\u{feff}{text}");
            // Of UTF-16 text only the ASCII is read.
            if text.is_ascii() {
                forms.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
                forms.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
            }
            forms.push(marked.into_bytes());
        }
        for (form, bytes) in forms.iter().enumerate() {
            assert_eq!(brief(&judge(&rules, path, "", bytes)), plain, "form {form} of\n{text}");
            assert_eq!(judge(&rules, path, &text, bytes), [], "form {form} over\n{text}");
        }
    }
}
