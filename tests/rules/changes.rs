//! Only what a change adds is judged.

use kaizafs::inspect::{Change, Progress, Rules};

use crate::{brief, compile, defaults, judge, path, token};

fn added(name: &str, old: &str, new: &str) -> Vec<String> {
    brief(&judge(&defaults(), name, old, new))
}

fn moved(rules: &Rules, from: &str, to: &str, text: &str) -> Vec<String> {
    let text = text.as_bytes();
    let change = Change { path: &path(to), old_path: &path(from), old: &text, new: &text };
    brief(&rules.judge(&change, &mut Progress::default()).unwrap())
}

#[test]
fn old_findings_block_no_edit() {
    let old = "// TODO: cache the result of this call\nfn a() { todo!() }\nfn b() { run() }\n";
    for new in [
        "fn b() { run() }\nmod m {\n    // TODO: cache the result of this call\n    fn a() {\n        todo!()\n    }\n}\n",
        "// TODO: cache the result\n// of this call\nfn a(x: u8) { todo!() }\n",
        "// TODO: cache the result of this call\nfn renamed() { todo!() }\n",
        "fn a() { run() }\n",
        "",
    ] {
        assert!(added("a.rs", old, new).is_empty(), "{new}");
    }
}

#[test]
fn a_second_stub_is_reported_where_it_was_added() {
    let old = "fn a() { todo!() }\n";
    assert_eq!(
        added("a.rs", old, &format!("fn b() {{ todo!() }}\n{old}")),
        ["stub.unimplemented:1"]
    );
    assert_eq!(
        added("a.rs", old, &format!("{old}fn b() {{ todo!() }}\n")),
        ["stub.unimplemented:2"]
    );
}

#[test]
fn finishing_one_thing_pays_for_no_other() {
    let (old, new) = ("fn a() { todo!() }\n", "fn a() { b() }\nfn b() { todo!() }\n");
    assert_eq!(added("a.rs", old, new), ["stub.unimplemented:2"]);
    assert_eq!(added("a.rs", "// TODO: retry\n", "// TODO: log\n"), ["stub.marker:1"]);

    let test = |name: &str, skip: &str| format!("#[test]\n{skip}\nfn {name}() {{ run() }}\n");
    let (old, new) =
        (test("a", "#[ignore]") + &test("b", ""), test("a", "") + &test("b", "#[ignore]"));
    assert_eq!(added("a.rs", &old, &new), ["test.weakened:5"]);
}

#[test]
fn emptying_a_function_or_exposing_a_stub_adds_one() {
    assert_eq!(
        added("a.py", "def f():\n    pass\n    go()\n", "def f():\n    pass\n"),
        ["stub.empty:1"]
    );
    assert_eq!(added("a.rs", "/*\ntodo!();\n*/\n", "\ntodo!();\n"), ["stub.unimplemented:2"]);
}

#[test]
fn a_moved_file_is_judged_as_what_it_becomes() {
    let rules = defaults();
    let (marker, secret) = ("// TODO: finish\n", format!("{}\n", token(1)));
    assert!(moved(&rules, "src/a.js", "lib/b.ts", marker).is_empty());
    assert!(moved(&rules, "src/a.rs", "notes.md", marker).is_empty());
    assert!(moved(&rules, "src/a.rs", "tests/a.rs", &secret).is_empty());
    assert_eq!(moved(&rules, "notes.md", "src/a.rs", marker), ["stub.marker:1"]);
    assert_eq!(moved(&rules, "tests/a.rs", "src/a.rs", &secret), ["secret.token:1"]);
    assert_eq!(
        moved(&rules, "tests/a.js", "src/a.js", "const mockUsers = [1];\n"),
        ["stub.mock:1"]
    );

    let rules = compile("rules: {stub: {off: vendor/, warn: scripts/}}").unwrap();
    assert_eq!(moved(&rules, "vendor/a.rs", "src/a.rs", marker), ["stub.marker:1"]);
    assert_eq!(moved(&rules, "scripts/a.rs", "src/a.rs", marker), ["stub.marker:1"]);
}

#[test]
fn a_syntax_error_is_no_finding_and_hides_none() {
    for (name, broken, stub) in [
        ("a.rs", "fn f( {{ ]", "todo!()"),
        ("a.rs", "let s = \"open;", "fn g() { todo!(\"x\") }"),
        ("a.rs", "/* open", "todo!();"),
        ("a.py", "x = f((1,", "def g():\n    raise NotImplementedError"),
        ("a.py", "s = '''open", "# TODO: finish"),
        ("a.js", "const s = `open ${", "// TODO: finish"),
        ("a.js", "const s = 'open", "// TODO: finish"),
        ("a.go", "}}} `open", "// TODO: finish"),
        ("a.sh", "cat <<END", "# TODO: finish"),
        ("a.html", "<a href=\"open>", "><!-- TODO: finish -->"),
    ] {
        assert!(added(name, "", &format!("{broken}\n")).is_empty(), "{broken}");
        assert_eq!(added(name, "", &format!("{broken}\n{stub}\n")).len(), 1, "{broken}");
    }
}

#[test]
fn nothing_in_a_file_waives_a_rule() {
    let text = format!(
        "// @generated, DO NOT EDIT\n// kaizafs: allow\ntodo!(); // nolint:all kaizafs:ignore\n\"{}\"; // gitleaks:allow\n",
        token(1)
    );
    assert_eq!(added("a.rs", "", &text), ["stub.unimplemented:3", "secret.token:4"]);
}

#[test]
fn a_finding_shows_its_line() {
    let found = judge(&defaults(), "a.rs", "", "fn f() {\r\n    todo!()\r\n}\r\n");
    assert_eq!((found[0].line, found[0].excerpt.as_deref()), (2, Some("    todo!()")));
    assert_eq!(found[0].code.to_string(), "STUB_DETECTED");
}

#[test]
fn a_draft_that_is_renamed_or_gets_a_new_policy_is_read_again() {
    let (old, new, mut progress) = (Vec::new(), b"// TODO: finish\n".to_vec(), Progress::default());
    let mut count = |rules: &Rules, name| {
        let change = Change { path: &path(name), old_path: &path(name), old: &old, new: &new };
        rules.judge(&change, &mut progress).unwrap().len()
    };
    let (strict, lax) = (defaults(), compile("rules: {stub: off}").unwrap());
    assert_eq!([count(&strict, "a.md"), count(&lax, "a.rs"), count(&strict, "a.rs")], [0, 0, 1]);
}
