//! An undo beside other edits, and what it leaves of a plan.

use serde_json::{Value, json};

use crate::support::{Project, eventually};
use crate::{planned, session, verified};

/// A project with twenty lines in `src/n.txt` and, ending in CRLF, in `src/dos.txt`.
fn with_lines() -> (Project, String) {
    let project = Project::new();
    project
        .sh("seq 20 > src/n.txt; sed 's/$/\\r/' src/n.txt > src/dos.txt; git add -A; git commit -qm Lines")
        .ok();
    let options = format!("--plan {}", project.approve("src/"));
    (project, options)
}

/// The lines that a plan's diff adds, the number of files in its report, and how far it is undone.
fn left_of(project: &Project, options: &str) -> Value {
    let plan = options.trim_start_matches("--plan ");
    let added = project.sh(&format!("kaizafs diff {options} | grep '^+[^+]' | xargs")).ok();
    let report = project.sh(&format!("kaizafs report --json {plan}")).json();
    let shown = project.sh(&format!("kaizafs plan show --json {plan}")).json();
    json!([added, report["files"].as_array().unwrap().len(), shown["undone"]])
}

#[test]
fn edits_elsewhere_in_a_file_stay_and_the_result_is_explained() {
    let (project, options) = with_lines();
    let first = session(&project, &options, "sed -i s/^3/three/ src/n.txt src/dos.txt");
    session(&project, &options, "sed -i s/^19/nineteen/ src/n.txt src/dos.txt; chmod +x src/n.txt");
    let both = project.tree();
    let undone = project.sh(&format!("kaizafs undo --session {first} --yes"));
    undone.says("merge    src/dos.txt").says(&format!("session {first} (")).ok();
    project
        .sh("seq 20 | sed s/^19/nineteen/ | cmp - src/n.txt && test -x src/n.txt &&
            sed 's/$/\\r/' src/n.txt | cmp - src/dos.txt")
        .ok();
    project.sh(&format!("kaizafs undo --session {first} --yes")).says("Nothing is left").ok();
    project.sh("git commit -qam Rest && kaizafs verify --git HEAD~..HEAD").ok();
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(project.tree(), both);
    verified(&project);
}

#[test]
fn an_edit_between_two_of_a_plans_stays() {
    let (project, options) = with_lines();
    session(&project, &options, "sed -i s/^3/three/ src/n.txt");
    project.sh("sed -i s/^10/mine/ src/n.txt").ok();
    session(&project, &options, "sed -i s/^19/nineteen/ src/n.txt");
    project.sh(&format!("kaizafs undo {options} --yes")).ok();
    project.sh("seq 20 | sed s/^10/mine/ | cmp - src/n.txt").ok();
    assert_eq!(left_of(&project, &options), json!(["", 0, "wholly"]));
    // The person's edit was drift, and an undo beside it does not explain it.
    project.sh("git commit -qam Mine && kaizafs verify --git HEAD~..HEAD").exits(1);
}

#[test]
fn an_undone_change_leaves_its_plan_until_it_is_redone() {
    let (project, options) = with_lines();
    let first = session(&project, &options, "sed -i s/^3/three/ src/n.txt; echo x > src/scratch");
    session(&project, &options, "sed -i s/^19/nineteen/ src/n.txt; rm src/scratch");
    project.sh(&format!("kaizafs undo --session {first} --yes")).ok();
    assert_eq!(left_of(&project, &options)[0], "+nineteen");
    project.sh("kaizafs plan list").says("(partly undone)");
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(left_of(&project, &options), json!(["+three +nineteen", 1, null]));

    project.sh("sed -i s/three/drei/ src/n.txt").ok();
    let undo = |flags| project.sh(&format!("kaizafs undo --session {first} --yes {flags}"));
    undo("").refused("WRITE_CONFLICT").says("src/n.txt  (LATER WORK)");
    undo("--force").ok();
    assert_eq!(left_of(&project, &options), json!(["", 0, "wholly"]));
    project.sh("kaizafs plan list").says("(undone)");
    verified(&project);
}

#[test]
fn an_accepted_change_is_undone_with_its_plan() {
    let (project, options) = planned("src/");
    let tree = project.tree();
    session(
        &project,
        &options,
        "sed -i 1d Cargo.toml || echo // TODO: later >> src/lib.rs || true",
    );
    let waiting = project.sh("kaizafs review --json").json();
    assert_eq!(waiting.as_array().unwrap().len(), 2);
    for item in waiting.as_array().unwrap() {
        project.sh(&format!("kaizafs review --accept {}", item["seq"])).says("landed").ok();
    }
    project.sh(&format!("kaizafs undo {options} --yes")).says("Cargo.toml").ok();
    assert_eq!(project.tree(), tree);
    assert_eq!(left_of(&project, &options), json!(["", 0, "wholly"]));
}

#[test]
fn last_passes_over_sessions_that_left_nothing_and_warns_of_one_that_runs() {
    let (project, _) = Project::mounted("src/");
    project.inside("echo x >> src/a.txt").ok();
    project.sh("kaizafs run --scope src/ --purpose Idle -- sh -c 'echo x > src/x; rm src/x'").ok();
    project.sh("kaizafs plan new --purpose Later --scope docs/").ok();
    project.sh("kaizafs undo --last --yes").says("src/a.txt").says("is still running").ok();
    assert!(eventually(|| project.inside("cat src/a.txt").ok() == "one\ntwo"));
}

#[test]
fn a_directory_that_inherited_setgid_is_removed() {
    let (project, options) = planned("src/");
    project.sh("chmod g+s src").ok();
    let tree = project.tree();
    session(&project, &options, "mkdir -p src/new/deep; echo x > src/new/deep/f");
    let made = project.tree();
    for wanted in [tree, made] {
        project.sh("kaizafs undo --last --yes").ok();
        assert_eq!(project.tree(), wanted);
    }
    verified(&project);
}
