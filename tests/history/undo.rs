//! `undo`.

mod git;
mod merge;
mod whole;

use crate::support::{Project, eventually};
use crate::{planned, session, verified};

const REPOSITORY: &str = "git fsck --no-dangling && git for-each-ref && git log --all --format=%H && git ls-files -s && git reflog && cat .git/config";

#[test]
fn a_run_that_changes_a_thousand_files_and_removes_git_is_undone() {
    let project = Project::new();
    project
        .sh("for d in edit move gone; do mkdir -p src/$d/deep; for n in $(seq 334); do echo $d $n > src/$d/deep/$n.txt; done; done
            git add -A; git commit -qm Second; git tag one; git gc -q; git commit -qm Loose --allow-empty
            mkdir data; head -c 70000 /dev/urandom > data/never-tracked; cp data/never-tracked $DIR/copy
            ln -s a.txt src/link; chmod 750 src/lib.rs src/gone; mkdir src/empty")
        .ok();
    let plan = project.approve("src/, data/, .git/config");
    let (tree, repository) = (project.tree(), project.sh(REPOSITORY).ok());
    let ran = project.sh(&format!(
        "kaizafs run --plan {plan} -- bash -ec 'for f in src/edit/deep/*; do echo more >> $f; done
            mv src/move src/moved; rm -r src/gone data src/link src/empty; chmod 600 src/lib.rs
            echo new > src/gone; mkdir src/link; echo new > src/link/new; rm -rf .git'"
    ));
    ran.ok();
    assert!(!project.root.join(".git").exists());
    let command = ran.stderr.lines().last().unwrap().split_once(": ").unwrap().1;
    project.sh(&format!("{command} --yes")).ok();
    assert_eq!(project.tree(), tree);
    assert_eq!(project.sh(REPOSITORY).ok(), repository);
    project.sh("cmp data/never-tracked $DIR/copy").ok();
    verified(&project);
}

#[test]
fn a_rewritten_branch_comes_back_and_the_undo_can_be_undone() {
    let (project, options) = planned("src/");
    project.sh("git commit -qm Second --allow-empty; git gc -q").ok();
    let state = &REPOSITORY.replace(" && git reflog", "");
    let before = project.sh(state).ok();
    let rewrite =
        "git reset -q --soft HEAD~; echo x >> src/a.txt; git commit -qam Other; git branch new
        git reflog expire --expire=now --all; git gc -q --prune=now";
    session(&project, &options, rewrite);
    let after = project.sh(state).ok();
    // Neither is work: one refreshes the index around the mounts, the other in a session.
    project.sh("touch src/lib.rs; git status").ok();
    session(&project, &options, "touch src/old.rs; git status");
    project.sh("kaizafs undo --last --yes").says("move     branch main").exits(0);
    assert_eq!(project.sh(state).ok(), before);
    project.sh("git reflog").says("commit: Second").says("kaizafs undo");
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(project.sh(state).ok(), after);
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nx\n");
    verified(&project);
}

#[test]
fn later_work_is_named_and_kept_unless_told_otherwise() {
    let (project, options) = planned("src/");
    let id = session(
        &project,
        &options,
        "echo x >> src/a.txt; echo x > src/new.txt; git commit -qam Theirs",
    );
    project.sh("echo mine >> src/a.txt; git commit -qam Mine").ok();
    let undo = |flags: &str| project.sh(&format!("kaizafs undo --session {} {flags}", &id[..6]));
    let tree = project.tree();
    undo("--yes")
        .refused("WRITE_CONFLICT")
        .says("src/a.txt  (LATER WORK)")
        .says("main  (LATER WORK)");
    undo("--force").exits(1).says("--yes");
    undo("--dry-run").says("remove   src/new.txt").ok();
    assert_eq!(project.tree(), tree);

    undo("--yes --keep-later").ok();
    assert_eq!(
        project.sh("ls src/new.txt; tail -1 src/a.txt; git log -1 --format=%s").ok(),
        "mine\nMine"
    );
    undo("--yes --force").ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\n");
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nx\nmine\n");
    verified(&project);
}

#[test]
fn a_plan_an_entry_or_a_path_is_undone_alone() {
    let (project, options) = planned("src/");
    let tree = project.tree();
    session(
        &project,
        &options,
        "echo 1 >> src/a.txt; mkdir -p src/d/node_modules; echo 1 > src/d/f; echo 1 > src/d/node_modules/m",
    );
    session(&project, &options, "echo 2 >> src/a.txt; echo 3 >> src/a.txt; mv src/d src/e");
    project.sh("cd src; kaizafs undo a.txt --yes").ok();
    assert_eq!(project.sh("cat src/a.txt src/e/f").ok(), "one\ntwo\n1\n1");
    let moved = project.ledger().into_iter().find(|entry| entry["from"] == "src/d").unwrap();
    project.sh(&format!("kaizafs undo --entry {} --yes", moved["seq"])).ok();
    project
        .sh("cat src/d/f src/d/node_modules/m && test ! -e src/e && rm -r src/d/node_modules")
        .ok();
    project.sh("kaizafs undo --last --yes && cat src/e/f").ok();
    project.sh(&format!("kaizafs undo {options} --yes --force")).ok();
    assert_eq!(project.tree(), tree);
    project.sh(&format!("kaizafs undo {options} --yes")).says("Nothing is left").ok();
    project.sh("kaizafs undo --entry 1").exits(2);
    project.sh("kaizafs undo --session ffffff").exits(2);
    verified(&project);
}

#[test]
fn it_needs_an_approvers_key_and_shows_in_a_running_mount() {
    let (project, _) = Project::mounted("src/");
    project.inside("echo x >> src/a.txt").ok();
    project
        .sh("ssh-keygen -qt ed25519 -N '' -f ../other; kaizafs undo --last --yes --key ../other")
        .refused("ROLE_VIOLATION");
    project.sh("echo y | kaizafs undo --last").ok();
    assert!(eventually(|| project.inside("cat src/a.txt").ok() == "one\ntwo"));
}

#[test]
fn an_ordinary_user_gets_back_a_read_only_directory() {
    let project = Project::unprivileged();
    project
        .sh("mkdir src/shut; echo x > src/shut/f; chmod 400 src/shut/f; chmod 500 src/shut")
        .ok();
    let options = format!("--plan {}", project.approve("src/"));
    let tree = project.tree();
    session(&project, &options, "chmod 700 src/shut; rm -rf src/shut");
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(project.tree(), tree);
    verified(&project);
}

#[test]
fn the_next_command_finishes_an_undo_that_was_killed() {
    let (project, options) = planned("src/");
    project.sh("mkdir src/many; for n in $(seq 100 499); do echo $n > src/many/$n; done").ok();
    let tree = project.tree();
    session(&project, &options, "rm -r src/many");
    project
        .sh("kaizafs undo --last --yes 2>/dev/null & until [ -e src/many/110 ]; do :; done; kill -9 $!; wait")
        .ok();
    assert_eq!(project.tree(), tree);
    verified(&project);
}

#[test]
fn a_plans_diff_and_report_follow_its_undos_and_no_others() {
    let project = Project::new();
    let (plan, other) = (project.approve("src/"), project.approve("src/"));
    let run = |plan: &str, script: &str| {
        project.sh(&format!("kaizafs run --plan {plan} -- sh -c '{script}'")).ok()
    };
    let net = || {
        let files = project.sh(&format!("kaizafs report --json {plan}")).json()["files"].clone();
        let diff =
            project.sh(&format!("kaizafs diff --plan {plan} | grep -v '^[-+][-+]' | grep '^[-+]'"));
        (files[0]["what"].as_str().unwrap().to_owned(), diff.ok())
    };
    let (appended, removed) =
        (("changed".into(), "+3".into()), ("removed".into(), "-one\n-two".into()));
    run(&plan, "echo 3 >> src/a.txt");
    run(&plan, "rm src/a.txt");
    assert_eq!(net(), removed);
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(net(), appended);
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(net(), removed);

    run(&other, "echo other > src/a.txt");
    run(&other, "echo more >> src/a.txt");
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(net(), removed);
}
