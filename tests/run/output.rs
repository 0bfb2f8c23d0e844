//! What git ignores needs no scope, stays within undo's reach, and is no way around the gates.

use crate::run;
use crate::support::Project;

const WORK: &str = "--scope src/ --scope .gitignore --purpose Work";
const STUB: &str = "// TODO: from a bundled library";

/// A project in which the person has ignored files of their own, from before `init`.
fn project() -> Project {
    let project = Project::bare();
    let setup = r"set -e; printf '%s\n' dist out/ /app '*.out' '*.local*' '*.log' '!keep.log' 'gen/*' >> .gitignore
        mkdir data out; echo mine | tee data/mine.csv out/results.csv tracked.log
        git add -f tracked.log; git commit -qam Ignore; kaizafs init";
    project.sh(setup).ok();
    project
}

#[test]
fn new_ignored_files_need_no_scope_and_are_counted_apart() {
    let project = project();
    let build = format!(
        "set -e; mkdir -p src/new/dist gen; echo '{STUB}' | tee src/new/dist/config.js gen/a.json
        cp /bin/true app; echo 1 > p.out; echo 2 >> p.out; mv p.out q.out; echo three >> src/a.txt"
    );
    let ran = run(&project, WORK, &build);
    ran.exits(0).says("changed 1 file, with 0 refusals").says("4 ignored files");
    let diff = project.sh("kaizafs diff --last").ok();
    assert!(diff.contains("src/a.txt") && !diff.contains("config.js"), "{diff}");

    // What a run made stays output, and the person's own build is no drift.
    project.sh("echo 3 > q.out; cp /bin/false app").ok();
    run(&project, WORK, "set -e; echo 4 > q.out; cp /bin/true app; rm -r gen").ok();
    project.sh("kaizafs verify").ok();
    assert!(project.ledger().iter().all(|entry| entry["tool"] != "drift"));
}

#[test]
fn the_persons_files_and_what_tools_load_need_a_scope() {
    let project = project();
    project.sh("cp /bin/false app; rm tracked.log; echo /hidden >> .git/info/exclude").ok();
    run(&project, WORK, "cp /bin/true app").ok();
    for file in ["data/mine.csv", "tracked.log", "hidden", "keep.log", ".env", "mise.local.toml"] {
        run(&project, WORK, &format!("echo x > {file}")).refused("OUT_OF_SCOPE");
    }
    run(&project, WORK, "echo x > out/CLAUDE.md").refused("OUT_OF_SCOPE");
    run(&project, WORK, "mv data out/").refused("OUT_OF_SCOPE");
    let named = run(
        &project,
        "--scope dist/ --purpose Work",
        &format!("mkdir dist; echo '{STUB}' > dist/a.js"),
    );
    named.refused("STUB_DETECTED");
    run(&project, "--role auditor", "echo x > a.log").exits(1);
}

#[test]
fn a_sessions_own_ignore_rules_do_not_count() {
    let project = project();
    run(
        &project,
        WORK,
        "sed -i /keep/d .gitignore; echo /own >> .gitignore; echo '*' > src/.gitignore",
    )
    .ok();
    project.sh("echo /later >> .gitignore").ok();
    for file in ["own", "keep.log"] {
        run(&project, WORK, &format!("echo x > {file}")).refused("OUT_OF_SCOPE");
    }
    run(&project, WORK, &format!("echo '{STUB}' > src/b.rs")).refused("STUB_DETECTED");
    run(&project, WORK, "set -e; echo x > later; echo x > a.log").ok();
}

#[test]
fn an_ignored_nested_worktree_is_no_output() {
    let project = project();
    project.sh("echo /trees/ >> .gitignore; git commit -qam Trees").ok();
    let script =
        "set -e; git worktree add -q trees/a; cd trees/a; echo x > a.log; echo x > locked/b";
    run(&project, WORK, script).refused("OUT_OF_SCOPE").says("trees/a/locked/b");
}

#[test]
fn output_launders_nothing() {
    let project = project();
    let make = format!(
        "mkdir -p src/dist; printf 'fn before() {{}}\\n{STUB}\\nfn after() {{}}\\n' > src/dist/a.rs"
    );
    for way in [
        "mv src/dist/a.rs src/b.rs",
        "mv src/dist src/real",
        "cp src/dist/a.rs src/b.rs",
        "cp src/dist/a.rs /tmp/a; rm src/dist/a.rs; cp /tmp/a src/b.rs",
    ] {
        run(&project, WORK, &format!("{make}; {way}")).refused("STUB_DETECTED");
    }
    let held_open = format!("exec 3> src/dist/c.rs; mv src/dist/c.rs src/c.rs; echo '{STUB}' >&3");
    run(&project, WORK, &held_open).refused("STUB_DETECTED");
    for target in ["dist/a.rs", "../out"] {
        run(&project, WORK, &format!("{make}; ln -s {target} src/b.rs")).refused("OUT_OF_SCOPE");
    }
    run(&project, WORK, "git add -f src/dist/a.rs; git commit -qm Forced").ok();
    project.sh("kaizafs verify --git HEAD~..HEAD").exits(1).says("src/dist/a.rs");
}

#[test]
fn undo_brings_the_persons_results_back_past_a_later_build() {
    let project = project();
    let ran =
        run(&project, WORK, "set -e; rm -r out; mkdir dist; echo 1 > dist/a; echo 1 > dist/b");
    let undo = ran.stderr.lines().find_map(|line| line.split_once("to undo it: ")).unwrap().1;
    project.sh("echo 2 > dist/a").ok();
    project.sh(&format!("{undo} --yes")).ok();
    assert_eq!(project.read("out/results.csv"), "mine\n");
    assert_eq!(project.sh("ls dist").ok(), "a");
}

#[test]
fn doctor_points_out_results_that_an_older_policy_frees() {
    let project = project();
    project.set_policy("free: [out/]");
    project.sh("kaizafs doctor").says("out/ is free");
}
