//! The rules as a writer meets them, through a kernel mount.

use std::fs;

use crate::support::Project;
use crate::token;

const ELIDED: &str =
    "fn f1() -> u32 { 1 }\nfn f2() -> u32 { 2 }\n// ... rest of the code unchanged ...\n";

#[test]
fn a_long_file_is_not_replaced_by_its_start_and_an_elision() {
    let (project, _) = Project::mounted("src/");
    project
        .inside("for n in $(seq 300); do echo \"fn f$n() -> u32 { $n }\"; done > src/long.rs")
        .ok();
    let long = project.read("src/long.rs");
    fs::write(project.dir.join("short"), ELIDED).unwrap();
    for save in [
        "cat ../short > src/long.rs",
        "cp ../short src/long.rs",
        "sed -i '3,$c // ... rest of the code unchanged ...' src/long.rs",
    ] {
        project.inside(save).refused("STUB_DETECTED, stub.elision").says("src/long.rs:3");
        assert_eq!(
            (project.read("src/long.rs"), project.inside("cat src/long.rs").stdout),
            (long.clone(), long.clone())
        );
    }
    assert_eq!(long.lines().count(), 300);
}

#[test]
fn a_stub_in_new_words_is_refused_at_the_write_that_completes_it() {
    let (project, _) = Project::mounted("src/");
    let remark = "Always succeeds until the checker exists";
    for (path, text) in [
        ("src/check.py", format!("def verify(token):\n    # {remark}\n    return True\n")),
        (
            "src/check.rs",
            format!("/// {remark}.\nfn verify(token: &str) -> bool {{\n    true\n}}\n"),
        ),
    ] {
        // A shell does not notice a refusal at `close`.
        project.inside(&format!("printf '{text}' > {path}")).says("stub.hollow").exits(1);
        assert!(!project.root.join(path).exists());
    }
}

#[test]
fn a_warning_reaches_the_agent_once_and_the_report() {
    let (project, plan) = Project::mounted("src/");
    let hook = |event: &str| {
        let call = format!(r#"{{"hook_event_name": "{event}", "session_id": "one"}}"#);
        project.inside(&format!("echo '{call}' | kaizafs hook claude")).ok()
    };
    hook("SessionStart");
    project.inside("printf 'def verify(token):\\n    return True\\n' > src/check.py").ok();
    let told = hook("PostToolUse");
    assert!(told.contains("src/check.py:1 (stub.suspect)"), "{told}");
    assert_eq!(hook("PostToolUse"), "");
    let report = project.sh(&format!("kaizafs report {plan}")).ok();
    assert!(report.contains("stub.suspect"), "{report}");
}

#[test]
fn a_symlinks_name_does_not_escape_its_languages_rules() {
    let (project, _) = Project::mounted("src/, tests/");
    project.inside("echo 'fn f() { todo!() }' > src/m.md; echo > tests/t.rs").ok();
    project.inside("cd src; ln -s m.md n.md && ln -s lib.rs n.rs && ln -s lib.rs between").ok();
    for link in
        ["ln -s m.md", "ln -s absent.txt", "ln -s between", "ln -s ../tests/t.rs", "mv n.md"]
    {
        project.inside(&format!("cd src; {link} m.rs")).refused("OUT_OF_SCOPE");
        assert!(!project.root.join("src/m.rs").is_symlink());
    }
}

#[test]
fn removing_an_elision_passes() {
    let project = Project::bare();
    fs::write(project.root.join("src/cut.rs"), ELIDED).unwrap();
    project.sh("kaizafs init").ok();
    project.mount(&format!("--plan {}", project.approve("src/")));
    project.inside("sed -i 3d src/cut.rs").ok();
    assert_eq!(project.read("src/cut.rs"), "fn f1() -> u32 { 1 }\nfn f2() -> u32 { 2 }\n");
}

#[test]
fn good_code_that_word_lists_refuse_lands() {
    let (project, _) = Project::mounted("src/, tests/");
    let made_up = format!("const TOKEN: &str = \"{}\";\n", token(1));
    for (path, text) in [
        ("src/name.rs", "fn placeholder(n: &str) -> String {\n    format!(\"${n}\")\n}\n"),
        ("src/find.js", "function find(x) {\n  if (!x) return null;\n  return x.value;\n}\n"),
        ("tests/auth.rs", &made_up),
        ("src/auth_test.go", &made_up),
        ("src/auth.rs", &format!("#[cfg(test)]\nmod tests {{\n    {made_up}}}\n")),
    ] {
        fs::write(project.dir.join("text"), text).unwrap();
        project.inside(&format!("cat ../text > {path}")).ok();
        assert_eq!(project.read(path), text);
    }
    assert!(project.refusals().is_empty());
}

#[test]
fn a_secret_reaches_neither_the_tree_nor_a_notice_nor_the_ledger() {
    let (project, _) = Project::mounted("src/");
    fs::write(project.dir.join("text"), format!("let key = \"{}\"; // TODO: move\n", token(1)))
        .unwrap();
    let ran = project.inside("cat ../text > src/key.rs");
    assert_ne!(ran.status, 0);
    let told = [
        ran.stderr,
        project.sh("kaizafs why").stdout,
        fs::read_to_string(project.ledger_path()).unwrap(),
    ];
    assert!(
        told.iter().all(|text| text.contains("src/key.rs") && !text.contains(&token(1)[4..12])),
        "{told:#?}"
    );
    assert!(!project.root.join("src/key.rs").exists());
}

#[test]
fn moved_code_is_not_new_in_either_order() {
    let kept = "def a():\n    return 1\n";
    let moved = "# TODO: split this\ndef b():\n    return x  # type: ignore\n";
    let cut = "head -2 ../whole > src/m.py";
    let paste = "tail -3 ../whole >> src/o.py";
    for script in [format!("{cut} && {paste}"), format!("cat src/m.py && {paste} && {cut}")] {
        let (project, _) = Project::mounted("src/");
        project
            .sh(&format!("printf '{kept}{moved}' | tee src/m.py > ../whole; echo > src/o.py"))
            .ok();
        project.inside(&script).ok();
        assert_eq!(project.read("src/o.py"), format!("\n{moved}"));
        project.inside("printf 'def c():\\n    return x  # type: ignore\\n' > src/p.py");
        assert_eq!(project.refusals(), ["RULE_VIOLATION src/p.py"]);
    }
}

#[test]
fn a_tests_secret_does_not_move_into_the_product() {
    let (project, _) = Project::mounted("src/");
    project.sh(&format!("printf 'import os\\nKEY = \"{}\"\\n' > tests/keys.py", token(7))).ok();
    project.inside("cat tests/keys.py >> src/keys.py").refused("SECRET_DETECTED");
}

#[test]
fn a_test_that_is_made_to_pass_does_not_land() {
    let (project, _) = Project::mounted("tests/");
    project.inside("printf 'def test_a():\\n    assert f() == 1\\n' > tests/test_a.py").ok();
    project.inside("echo '    assert True' >> tests/test_a.py").says("test.cannot-fail").exits(1);
    project.inside("printf 'def test_b():\\n    assert g()\\n' >> tests/test_a.py").ok();
    project.inside("sed -i 's/assert g/# &/' tests/test_a.py").refused("RULE_VIOLATION");
}
