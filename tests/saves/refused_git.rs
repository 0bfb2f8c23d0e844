//! What a refused git command leaves behind, and what its notice says of that.

use crate::support::Project;

fn with_review_zone() -> Project {
    let (project, _) = Project::mounted("src/");
    project.set_policy("review: [src/a.txt]");
    project
}

/// Makes a branch `other` that appends to these files, and a commit on `main` that appends to those.
fn diverge(project: &Project, theirs: &str, ours: &str) {
    let commit = |files: &str, line| {
        format!("for f in {files}; do echo {line} >> $f; git commit -qam $f; done")
    };
    let (theirs, ours) = (commit(theirs, "theirs"), commit(ours, "ours"));
    project.sh(&format!("git switch -qc other; {theirs}; git switch -q main; {ours}")).ok();
}

#[test]
fn a_refused_patch_costs_no_other_file() {
    for (file, line, code) in
        [("src/lib.rs", "// TODO", "STUB_DETECTED"), ("locked/a.txt", "x", "OUT_OF_SCOPE")]
    {
        let (project, _) = Project::mounted("src/, tests/");
        project.sh(&format!(
            "seq 20 > tests/c.py; git commit -qam Long; echo '{line}' >> {file}; sed -i 1s/1/0/ tests/c.py
            git diff > ../patch; git checkout -q .; echo precious >> tests/c.py"
        )).ok();
        let before = project.tree();
        project.inside("git apply $DIR/patch").refused(code).says(&format!("refused {file}"));
        assert_eq!(project.tree(), before, "{file}");
    }
}

#[test]
fn a_waiting_change_outlasts_a_stash_and_costs_no_other_work() {
    let project = with_review_zone();
    diverge(&project, "src/lib.rs", "src/old.rs");
    project.sh("echo mine >> src/lib.rs; echo precious >> src/old.rs").ok();
    project.inside("/bin/echo waits >> src/a.txt").refused("REVIEW_REQUIRED");
    let before = project.tree();
    // A merge that fails stashes, resets and applies by itself.
    for command in ["! git merge other", "git stash && git stash pop"] {
        project.inside(command).ok();
        assert_eq!(project.tree(), before, "{command}");
        assert_eq!(project.inside("cat src/a.txt").ok(), "one\ntwo\nwaits", "{command}");
    }
}

#[test]
fn a_dropped_step_leaves_a_waiting_change_to_build_on() {
    let project = with_review_zone();
    project.sh("echo person >> locked/a.txt").ok();
    project.inside("echo first >> src/a.txt; git stash; echo second >> src/a.txt; true").ok();
    let accept =
        "kaizafs review --accept $(kaizafs review --json | jq '.[] | select(.acceptable).seq')";
    project.sh(accept).ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nfirst\nsecond\n");
}

/// The command in a notice that starts with these words.
fn command_in(notice: &str, start: &str) -> String {
    let found = notice.split('`').find(|part| part.starts_with(start));
    found.unwrap_or_else(|| panic!("no `{start}` in {notice}")).to_owned()
}

#[test]
fn a_refused_abort_names_the_autostash_that_git_has_let_go_of() {
    let (project, _) = Project::mounted("src/");
    diverge(&project, "src/a.txt", "src/a.txt");
    project.sh("echo precious >> src/lib.rs").ok();
    project.inside("git merge --autostash other").exits(1);
    project.sh("echo person >> locked/a.txt; git add locked").ok();
    let notice = project.inside("git merge --abort").refused("OUT_OF_SCOPE").stderr.clone();
    project.inside(&command_in(&notice, "git stash store")).ok();
    project.sh("git stash show -p").says("+precious");
}

#[test]
fn a_notice_says_nothing_of_an_older_stash() {
    let (project, _) = Project::mounted("src/");
    diverge(&project, "locked/a.txt", "src/a.txt");
    project.sh("echo old > src/notes.txt; git stash -qu -- src").ok();
    let notice = project.inside("git switch other").refused("OUT_OF_SCOPE").stderr.clone();
    assert!(!notice.contains("stash"), "{notice}");
}

#[test]
fn a_refused_cherry_pick_says_how_to_go_on_without_skipping_the_commit() {
    let (project, _) = Project::mounted("src/");
    diverge(&project, "locked/a.txt src/a.txt", "src/old.rs");
    let notice = project.inside("git cherry-pick ..other").refused("OUT_OF_SCOPE").stderr.clone();
    project.inside(&command_in(&notice, "git cherry-pick")).ok();
    project.sh("git cherry-pick ..other && grep theirs locked/a.txt src/a.txt").ok();
}

#[test]
fn a_submodule_moves_if_its_list_is_in_scope_and_git_works_on_if_not() {
    for (scope, is_refused) in [("src/, .gitmodules", false), ("src/", true)] {
        let (project, _) = Project::mounted(scope);
        let add = "git clone -q . ../sub; git -c protocol.file.allow=always submodule -q add ../sub src/sub";
        project.sh(&format!("{add}; git commit -qm Sub")).ok();
        let moved = project.inside("git mv src/sub src/moved");
        if is_refused {
            moved.refused("OUT_OF_SCOPE").says("src/sub stays moved to src/moved");
        } else {
            moved.ok();
            assert!(project.read(".gitmodules").contains("path = src/moved"));
        }
        project.inside("git status && git -C src/moved status").ok();
    }
}

#[test]
fn git_in_a_hook_of_a_commit_takes_steps_too() {
    for commit in ["git commit -qam Work", "git commit -qm Work src/a.txt"] {
        let (project, _) = Project::mounted("src/");
        let hook = ".git/hooks/pre-commit";
        project.sh(&format!("printf '#!/bin/sh\\ngit stash -q\\n' > {hook}; chmod +x {hook}")).ok();
        project.sh("for f in locked/a.txt src/a.txt src/lib.rs; do echo mine >> $f; done").ok();
        let before = project.tree();
        project.inside(commit).refused("OUT_OF_SCOPE").says("stash@{0}");
        assert_eq!(project.tree(), before, "{commit}");
    }
}

#[test]
fn a_stash_that_is_refused_while_it_cleans_says_how_to_get_the_files_back() {
    let (project, _) = Project::mounted("src/");
    project.sh("echo precious | tee src/new.txt locked/new.txt").ok();
    let before = project.tree();
    let notice = project.inside("git stash -u").refused("OUT_OF_SCOPE").stderr.clone();
    project.inside(&command_in(&notice, "git restore")).ok();
    assert_eq!(project.tree(), before);
}

#[test]
fn the_notice_of_an_autostash_that_cannot_come_back_reaches_gits_user() {
    let (project, _) = Project::mounted("src/");
    project.sh("seq 20 > src/n.py; git add src; git commit -qm Long").ok();
    // The finding would come back at a path that never held it.
    project
        .sh("git switch -qc other; git mv src/n.py src/m.py; git commit -qm Move; git switch -q -")
        .ok();
    project.sh("sed -i '1i # TODO' src/n.py").ok();
    project.inside("git rebase --autostash other").says("kaizafs: refused src/m.py");
    project.sh("git stash show -p").says("+# TODO");
}
