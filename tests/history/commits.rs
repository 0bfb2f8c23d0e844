//! `verify --git` and `adopt --git`.

use crate::support::Project;
use crate::{planned, session};

/// `class path` for each path, and checks the exit status against them.
#[track_caller]
fn classes(project: &Project, range: &str) -> String {
    let ran = project.sh(&format!("kaizafs verify --git {range} --json"));
    let found: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let paths = found["git"]["paths"].as_array().unwrap_or_else(|| unreachable!("{ran:#?}"));
    let text = paths.iter().map(|it| format!("{} {}", it["class"], it["path"]).replace('"', ""));
    let text = text.collect::<Vec<_>>().join(", ");
    ran.exits(text.contains("unexplained").into());
    text
}

#[test]
fn a_blob_staged_around_the_gates_is_unexplained_until_it_is_adopted() {
    let (project, options) = planned("src/");
    let work =
        "git switch -qc work; echo x >> src/a.txt; git commit -qam One; mv src/lib.rs src/main.rs
        chmod +x src/old.rs; ln -s a.txt src/link; git add -A; git commit -qm Two";
    session(&project, &options, work);
    let good = "planned src/a.txt, planned src/lib.rs, planned src/link, planned src/main.rs, planned src/old.rs";
    assert_eq!(classes(&project, "main..work"), good);
    let smuggle =
        "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),locked/a.txt
        git update-index --chmod=+x tests/a.py; git commit -qm Three; git replace HEAD HEAD~";
    session(&project, &options, smuggle);
    assert_eq!(
        classes(&project, "main..work"),
        format!("unexplained locked/a.txt, {good}, unexplained tests/a.py")
    );
    project.sh("kaizafs verify --git main..work --report-only").says("NOT VERIFIED").ok();
    project.sh("kaizafs adopt --git main..work --yes").says("Adopted 2 paths").ok();
    assert_eq!(
        classes(&project, "main..work"),
        format!("adopted locked/a.txt, {good}, adopted tests/a.py")
    );

    project
        .sh("kaizafs verify --git main..work --trust $(kaizafs status --json | jq -r .trust)")
        .ok();
    project.sh(&format!("kaizafs verify --git main..work --trust {}", "0".repeat(64))).exits(1);
    project.sh("kaizafs verify --git nowhere..work").exits(2);
}

#[test]
fn a_hash_that_was_once_recorded_is_not_enough() {
    let (project, options) = planned("src/");
    session(
        &project,
        &options,
        "echo 1 > src/f; git add -A; git commit -qm 1; echo 2 > src/f; rm src/f; echo 2 > src/f; git commit -qam 2",
    );
    project.sh("echo 1 > src/f; git commit -qam Back").ok();
    assert_eq!(classes(&project, "HEAD~..HEAD"), "unexplained src/f");
}

#[test]
fn drift_under_a_planned_change_needs_adopting_and_an_operator_is_named() {
    let (project, options) = planned("src/");
    session(&project, &options, "echo x >> src/a.txt");
    project.sh("echo y >> src/a.txt").ok();
    session(&project, &options, "echo z >> src/a.txt");
    session(&project, "--role operator --purpose Tidy", "rm locked/a.txt; git commit -qam All");
    assert_eq!(classes(&project, "HEAD~"), "operator locked/a.txt, unexplained src/a.txt");
    project.sh("kaizafs adopt --yes").ok();
    assert_eq!(classes(&project, "HEAD~"), "operator locked/a.txt, adopted src/a.txt");
}

#[test]
fn squash_rebase_cherry_pick_and_merge_pass_and_an_evil_merge_does_not() {
    let (project, options) = planned("src/");
    project.sh("seq 30 > src/n.txt; git add -A; git commit -qm Numbers; git tag start; git switch -qc work").ok();
    let work = "sed -i s/^2$/two/ src/n.txt; git commit -qam Two; sed -i s/^9$/nine/ src/n.txt; git commit -qam Nine";
    session(&project, &options, work);
    project.sh("git switch -q main; sed -i s/^28$/late/ src/n.txt; git commit -qam Late").ok();
    for (base, script, class) in [
        ("start", "git merge -q --squash work; git commit -qm Squash", "planned"),
        ("main", "git merge -q --squash work; git commit -qm Squash", "clean_merge"),
        ("main", "git reset -q --hard work; git rebase -q main", "clean_merge"),
        ("main", "git cherry-pick work", "clean_merge"),
        ("main", "git merge -q --no-edit work", "clean_merge"),
        (
            "main",
            "git merge -q --no-commit work; sed -i s/^15$/51/ src/n.txt; git commit -qam Evil",
            "unexplained",
        ),
        ("main", "git reset -q --hard work; git merge -q --no-edit -s ours main", "unexplained"),
    ] {
        project.sh(&format!("set -e; git switch -q --detach {base}; {script}")).ok();
        assert_eq!(
            classes(&project, &format!("{base}..HEAD")),
            format!("{class} src/n.txt"),
            "{script}"
        );
    }
}

#[test]
fn line_ends_that_git_converts_pass() {
    let (project, options) = planned("src/");
    project.sh("git config core.autocrlf true; rm src/a.txt; git checkout -q src; grep -q $'\\r' src/a.txt").ok();
    session(&project, &options, "printf 'three\\r\\nmixed\\n' >> src/a.txt; git commit -qam Three");
    assert_eq!(classes(&project, "HEAD~"), "planned src/a.txt");
}

#[test]
fn only_a_commit_signed_by_a_listed_key_is_exempt() {
    let project = Project::new();
    let key = project
        .sh("cd ..; for k in bot other; do ssh-keygen -qt ed25519 -N '' -f $k; done; cat bot.pub")
        .ok();
    project.set_policy(&format!("trusted_commit_keys: [\"{key}\"]"));
    let commit = |key: &str, file: &str| {
        let git = format!("git -c gpg.format=ssh -c user.signingKey=$DIR/{key}");
        project.sh(&format!("echo x >> {file}; {git} commit -q -S -am Signed")).ok()
    };
    commit("bot", "src/a.txt");
    commit("other", "locked/a.txt");
    assert_eq!(classes(&project, "HEAD~2"), "unexplained locked/a.txt, exempt src/a.txt");
    project
        .sh("echo 'trusted_commit_keys: [nonsense]' > ../p.yaml; kaizafs policy set ../p.yaml")
        .exits(2)
        .says(":1:");
}
