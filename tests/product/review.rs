//! The review zone, and an approver's answer to a refusal.

use crate::support::Project;

fn waiting(project: &Project) -> Vec<u64> {
    let items = project.sh("kaizafs review --json").json();
    items.as_array().unwrap().iter().map(|item| item["seq"].as_u64().unwrap()).collect()
}

fn answer(project: &Project, answer: &str) -> String {
    let [seq] = waiting(project)[..] else { panic!("not one change: {:?}", waiting(project)) };
    let said = project.sh(&format!("kaizafs review --{answer} {seq}")).ok();
    assert_eq!(waiting(project), [0; 0]);
    said
}

#[test]
fn a_change_in_the_review_zone_waits_whole_for_an_approver() {
    let (project, _) = Project::mounted("locked/");
    project.set_policy("review: [locked/]");
    project.inside("{ echo a; /bin/echo b; echo c; } > locked/a.txt").says("(REVIEW_REQUIRED)");
    assert_eq!(
        (project.read("locked/a.txt"), project.inside("cat locked/a.txt").stdout),
        ("locked\n".into(), "locked\n".into())
    );
    project.sh("kaizafs review").says("-locked\n+a\n+b\n+c\n");
    assert_eq!(answer(&project, "accept"), "Accepted, and landed.");
    assert_eq!(project.inside("cat locked/a.txt").ok(), "a\nb\nc");

    project.inside("sed -i s/a/z/ locked/a.txt").refused("REVIEW_REQUIRED");
    answer(&project, "reject");
    project.inside("mv locked/a.txt locked/b.txt").refused("REVIEW_REQUIRED");
    answer(&project, "reject");
    project.inside("rm locked/a.txt").refused("REVIEW_REQUIRED");
    assert_eq!(project.read("locked/a.txt"), "a\nb\nc\n");
    answer(&project, "accept");
    assert_eq!(project.landed(), ["write locked/a.txt", "delete locked/a.txt"]);
    project.sh("kaizafs verify").ok();
}

#[test]
fn content_cut_short_never_lands_but_its_retry_passes() {
    let (project, _) = Project::mounted("src/");
    let save = "{ echo '// TODO: agreed' && echo 'fn rest() { run() }'; } > src/new.rs";
    project.inside(save).refused("STUB_DETECTED");
    assert!(answer(&project, "accept").contains("tries again"));
    assert!(!project.root.join("src/new.rs").exists());
    project.inside(save).ok();
    assert_eq!(project.read("src/new.rs"), "// TODO: agreed\nfn rest() { run() }\n");
    project.inside("echo '// TODO: not agreed' >> src/new.rs").refused("STUB_DETECTED");
    project.inside("echo '// TODO: agreed' > src/other.rs").refused("STUB_DETECTED");
}

#[test]
fn whole_refused_content_lands_unless_the_file_has_moved_on() {
    let (project, _) = Project::mounted("src/");
    project.inside("sed -i '1i // TODO: agreed' src/lib.rs").refused("STUB_DETECTED");
    project
        .sh(&format!("echo >> src/lib.rs; kaizafs review --accept {}", waiting(&project)[0]))
        .refused("WRITE_CONFLICT");
    project.sh("git checkout -q src/lib.rs").ok();
    answer(&project, "accept");
    assert!(project.read("src/lib.rs").starts_with("// TODO: agreed\npub fn one"));
}

#[test]
fn one_key_extends_a_plan_over_the_refused_paths() {
    let (project, _) = Project::mounted("src/");
    let edit = "echo x >> tests/a.py; echo x >> tests/b.py";
    project.inside(edit).refused("OUT_OF_SCOPE");
    let terminal = "import os, pty, subprocess; ours, theirs = pty.openpty(); os.write(ours, b'e\\n'); subprocess.run(['kaizafs', 'review'], stdin=theirs, check=True)";
    project
        .sh(&format!("python3 -c \"{terminal}\""))
        .says("[e]xtend the plan over tests/a.py, tests/b.py")
        .ok();
    assert_eq!(waiting(&project), [0; 0]);
    project.inside(edit).ok();
    project.inside("echo x >> tests/c.py").refused("OUT_OF_SCOPE");
}

#[test]
fn the_notify_command_hears_of_what_waits() {
    let (project, _) = Project::mounted("locked/");
    project
        .set_policy(&format!("notify: [sh, -c, 'echo \"$0\" >> {}/heard']", project.dir.display()));
    project.inside("kaizafs plan new --purpose 'More scope' --scope src/").ok();
    let heard = || std::fs::read_to_string(project.dir.join("heard")).unwrap_or_default();
    assert!(crate::support::eventually(
        || heard() == "docs/planning/more-scope.md waits for approval\n"
    ));
}
