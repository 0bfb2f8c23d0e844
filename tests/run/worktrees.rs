//! `run --worktree`, and listing, merging and discarding worktrees.

use serde_json::{Value, json};

use super::run;
use crate::support::{Project, Ran, eventually};

/// A project with a file that is long enough for two edits that do not touch.
fn project() -> Project {
    let project = Project::unprivileged();
    project.sh("seq 30 > src/n.txt; git add -A; git commit -qm Numbers; git tag base").ok();
    project.sh("kaizafs adopt --yes").ok();
    project
}

fn work(project: &Project, name: &str, script: &str) -> Ran {
    run(project, &format!("--worktree {name} --scope src/ data/ --purpose 'Job {name}'"), script)
}

fn listed(project: &Project, name: &str) -> Value {
    let all = project.sh("kaizafs worktree list --json").json();
    all.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

fn root_of(project: &Project, name: &str) -> String {
    listed(project, name)["path"].as_str().unwrap().to_owned()
}

/// All that a merge that fails, or is undone, must leave as it was.
fn state(project: &Project) -> impl PartialEq + std::fmt::Debug + use<> {
    let script = "git for-each-ref; git ls-files -s; git status --porcelain; git worktree list";
    let mut files = project.tree();
    files.retain(|path, _| !path.starts_with(".kaiza") && !path.starts_with("docs"));
    (files, project.sh(script).ok())
}

#[test]
fn three_start_at_once_and_two_are_merged_with_their_plans() {
    let project = project();
    let script = r#"
        job() { kaizafs run --worktree $1 --scope src/ --purpose "Job $1" -- sh -ec "$2"; }
        job a 'sed -i s/^2$/two/ src/n.txt; git commit -qam Two; mkdir -p src/d/e; echo new > src/d/e/f' & a=$!
        job b 'sed -i s/^20$/twenty/ src/n.txt; git rm -q src/a.txt; git commit -qam Twenty' & b=$!
        job c 'sed -i s/^2$/deux/ src/n.txt' & c=$!
        wait $a && wait $b && wait $c && git status --porcelain"#;
    assert_eq!(project.sh(script).ok(), "");
    work(&project, "a", "test -e src/d/e/f").ok();
    let a = listed(&project, "a");
    assert_eq!((&a["commits"], &a["conflicts"]), (&json!(1), &json!([])));
    assert_eq!(a["conflicts_with"], json!({"c": ["src/n.txt"]}));
    project
        .sh("kaizafs worktree diff a | git apply --check && kaizafs worktree diff a")
        .says("+two")
        .says("+new");
    project.sh("kaizafs status; kaizafs log").says("worktree    b: ").says("worktree b");

    project.sh("kaizafs worktree merge a && kaizafs worktree merge b").ok();
    assert_eq!(listed(&project, "c")["conflicts"], json!(["src/n.txt"]));
    project.sh("kaizafs worktree discard c").ok();
    assert_eq!(
        project.sh("git status --porcelain; git branch --format='%(refname)'").ok(),
        "?? src/d/\nrefs/heads/main"
    );
    assert_eq!(
        project.sh("grep '^t' src/n.txt; git log -1 --format=%s").ok(),
        "two\ntwenty\nMerge worktree b"
    );
    let verified = project
        .sh("git add -A; git commit -qm Rest; kaizafs verify --git base..HEAD --json")
        .json();
    let plans = verified["git"]["paths"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["plans"].as_array().unwrap().len());
    assert_eq!(plans.collect::<Vec<_>>(), [1, 1, 2], "{verified:#}");
    assert_eq!(project.sh("kaizafs adopt --dry-run 2>&1 | grep -c src/ || true").ok(), "0");
}

#[test]
fn a_merge_keeps_the_persons_work_and_can_be_undone() {
    let project = project();
    work(&project, "a", "sed -i s/^2$/two/ src/n.txt; git commit -qam Two; sed -i s/^9$/nine/ src/n.txt; rm src/a.txt; mkdir src/a.txt; echo x > src/a.txt/y").ok();
    project.sh("echo more >> locked/a.txt; git commit -qam More; sed -i s/^20$/staged/ src/n.txt; git add -u; sed -i s/^28$/unstaged/ src/n.txt; chmod 600 src/n.txt").ok();
    let before = state(&project);
    project.sh("kaizafs worktree merge a --dry-run").ok();
    assert_eq!(state(&project), before);

    project.sh("kaizafs worktree merge a").ok();
    let words = |from: &str| project.sh(&format!("{from} | grep '[a-z]' | xargs")).ok();
    assert_eq!(words("git show HEAD:src/n.txt"), "two");
    assert_eq!(words("git show :src/n.txt"), "two staged");
    assert_eq!(words("cat src/n.txt"), "two nine staged unstaged");
    assert_eq!(project.sh("stat -c %a src/n.txt; cat src/a.txt/y").ok(), "600\nx");

    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(state(&project), before);
    project.sh("kaizafs worktree merge a && kaizafs verify").ok();
}

#[test]
fn a_plans_diff_report_and_undo_follow_it_through_worktrees() {
    let project = project();
    let plan = project.approve("src/");
    for (name, edit) in [("a", "s/^2$/two/"), ("b", "s/^20$/twenty/")] {
        run(
            &project,
            &format!("--worktree {name} --plan {plan}"),
            &format!("sed -i {edit} src/n.txt"),
        )
        .ok();
    }
    let diff = format!("kaizafs diff --plan {plan} | grep -E '^(#|[+]t)'");
    assert_eq!(project.sh(&diff).ok(), "# worktree a\n+two\n# worktree b\n+twenty");
    project.sh("kaizafs diff --last --stat").says("# worktree b");
    project.sh(&format!("kaizafs report {plan}")).says("in worktree `a`").says("in worktree `b`");
    project.sh(&format!("kaizafs worktree merge a && kaizafs undo --plan {plan} --yes")).ok();
    assert_eq!(project.sh("git status --porcelain; kaizafs worktree diff b").ok(), "");
}

#[test]
fn a_conflict_changes_nothing() {
    let project = project();
    work(
        &project,
        "a",
        "sed -i s/^2$/two/ src/n.txt; mkdir data; echo a | tee src/new data/x; git add -f data",
    )
    .ok();
    for (own_work, clean_up) in [
        ("sed -i s/^2$/mine/ src/n.txt", "git checkout -q ."),
        (
            "sed -i s/^2$/mine/ src/n.txt; git update-index --assume-unchanged src/n.txt",
            "git update-index --no-assume-unchanged src/n.txt; git checkout -q .",
        ),
        ("echo mine > src/new", "rm src/new"),
        ("mkdir src/new; echo mine > src/new/x", "rm -r src/new"),
        ("mkdir data; echo ignored > data/x", "rm -r data"),
        ("ln -s $DIR data", "rm data"),
    ] {
        project.sh(own_work).ok();
        let before = state(&project);
        project.sh("kaizafs worktree merge a").refused("WRITE_CONFLICT");
        assert_eq!(state(&project), before, "{own_work}");
        project.sh(clean_up).ok();
    }
    project.sh("kaizafs worktree merge a").ok();
}

#[test]
fn what_never_passed_the_gates_is_not_merged() {
    let project = project();
    let commit = |text: &str| {
        format!(
            "git update-index --cacheinfo 100644,$(echo {text} | git hash-object -w --stdin),locked/a.txt; git commit -qm Plumbing;"
        )
    };
    run(
        &project,
        "--worktree allowed --scope locked/ --purpose Other",
        "echo other > locked/a.txt",
    )
    .ok();
    work(&project, "plain", &commit("evil")).ok();
    work(&project, "hidden", &(commit("evil") + &commit("locked"))).ok();
    work(&project, "borrowed", &commit("other")).ok();
    work(&project, "drift", "true").ok();
    let root = root_of(&project, "drift");
    project.sh(&format!("echo mine > {root}/locked/a.txt")).ok();
    let before = state(&project);
    for name in ["plain", "hidden", "borrowed", "drift"] {
        project
            .sh(&format!("kaizafs worktree merge {name}"))
            .exits(1)
            .says("unexplained")
            .says("locked/a.txt");
    }
    assert_eq!(state(&project), before);
    project.sh(&format!("kaizafs -C {root} adopt --yes && kaizafs worktree merge drift")).ok();

    let partly = "sed -i 's/^2$/two/; s/^20$/twenty/' src/n.txt; printf 'y\\nn\\n' | git add -p; git commit -qm Part";
    work(&project, "partly", partly).ok();
    project.sh("kaizafs worktree merge partly").ok();
}

#[test]
fn an_object_that_was_overwritten_is_not_merged() {
    let project = project();
    work(&project, "a", "sed -i s/^2$/two/ src/n.txt").ok();
    let script = r#"sed -i s/^20$/twenty/ src/n.txt; git commit -qam Twenty
        file() { echo .git/objects/${1:0:2}/${1:2}; }
        forged=$(sed s/^28$/evil/ src/n.txt | git hash-object -w --stdin)
        cp -f $(file $forged) $(file $(git rev-parse HEAD:src/n.txt))"#;
    project.sh(script).ok();
    project.sh("kaizafs worktree merge a").exits(1).says("does not have that hash");
    assert!(!project.read("src/n.txt").contains("evil"));
}

#[test]
fn comparing_and_merging_run_no_filter_driver_or_hook() {
    let project = project();
    project.sh(r#"echo 'cat' > src/f.sh; echo '*.txt filter=f merge=f diff=f' > .gitattributes; git add -A; git commit -qm Filter
        for key in filter.f.clean filter.f.smudge merge.f.driver diff.f.textconv; do git config $key 'sh src/f.sh'; done"#).ok();
    work(&project, "a", "echo 'touch $DIR/ran; cat' > src/f.sh; sed -i s/^2$/two/ src/n.txt; git commit -qam Two; echo x >> src/a.txt").ok();
    project.sh("sed -i s/^20$/twenty/ src/n.txt; git commit -qam Twenty; for hook in post-merge reference-transaction post-index-change; do printf '#!/bin/sh\\ntouch $DIR/ran' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done").ok();
    project.sh("kaizafs worktree list && kaizafs worktree diff a && kaizafs worktree merge a && test ! -e $DIR/ran").ok();
}

#[test]
fn a_discarded_worktree_comes_back_even_after_git_has_pruned_it() {
    let project = project();
    work(&project, "a", "echo 1 >> src/a.txt; git commit -qam One; echo 2 >> src/a.txt; git add -u; echo 3 >> src/a.txt; mkdir data; echo result > data/out").ok();
    assert_eq!(listed(&project, "a")["ignored"], json!(["data/out"]));
    let look = format!(
        "cd {}; git log --oneline; git diff --cached; git diff; cat data/out",
        root_of(&project, "a")
    );
    let before = project.sh(&look).ok();
    let session = project.sh("kaizafs worktree discard a --json").json()["session"].clone();
    project.sh("git gc -q --prune=now").ok();

    work(&project, "a", "echo other >> src/a.txt").ok();
    project.sh(&format!("kaizafs undo --session {session} --yes")).exits(2).says("in use");
    project
        .sh("kaizafs worktree discard a && kaizafs undo --last --yes && kaizafs undo --last --yes")
        .ok();
    project.sh(&format!("kaizafs undo --session {session} --yes")).ok();
    assert_eq!(project.sh(&look).ok(), before);
    project.sh("kaizafs worktree merge a").says("git ignores them: data/out").ok();
    assert!(project.ledger().iter().all(|it| it["tool"] != "drift" || it["worktree"].is_null()));
}

#[test]
fn a_running_session_keeps_its_worktree() {
    let project = project();
    let script =
        "kaizafs run --worktree a --scope src/ --purpose Wait -- sh -c 'echo x > src/up; cat'";
    let mut session = project.command(script).stdin(std::process::Stdio::piped()).spawn().unwrap();
    assert!(eventually(|| listed(&project, "a")["files"][0]["path"] == "src/up"));
    for command in ["merge", "discard"] {
        project.sh(&format!("kaizafs worktree {command} a")).exits(1).says("still at work");
    }
    drop(session.stdin.take());
    assert!(session.wait().unwrap().success());
    project.sh("kaizafs worktree merge a").ok();
}

#[test]
fn a_run_keeps_to_its_own_branches_and_stash_entries() {
    let project = project();
    project.sh("git branch mine; echo x >> src/a.txt; git stash -q").ok();
    work(&project, "other", "echo x >> src/n.txt; git commit -qam Other; git branch others").ok();
    work(&project, "a", "set -e; echo y >> src/n.txt; git commit -qam A; git branch spare; git tag own; echo z >> src/n.txt; git stash -q").ok();
    let look = "git for-each-ref; git stash list; git symbolic-ref HEAD; git worktree list; git reflog show mine | tail -1";
    let before = project.sh(look).ok();
    for script in [
        "git stash drop 'stash@{1}'",
        "git stash clear",
        "git update-ref refs/heads/main HEAD",
        "git update-ref refs/heads/kaizafs/other HEAD",
        "git branch -f others",
        "git branch -D mine",
        "git tag -d base",
        "echo 'ref: refs/heads/mine' > $ROOT/.git/HEAD",
        "rm -r $ROOT/.git/worktrees/other",
    ] {
        work(&project, "a", script).says(" ROLE_VIOLATION").says("(ROLE_VIOLATION");
        assert_eq!(project.sh(look).ok(), before, "{script}");
    }
    work(&project, "a", "set -e; git stash pop -q; git commit -qam More; git branch -f spare; git gc -q; git branch -D spare; git tag -d own").ok();
    project.sh("kaizafs worktree merge other").exits(0);
}

#[test]
fn a_worktree_rebases_on_what_was_merged_before_it() {
    let project = project();
    run(
        &project,
        "--worktree a --scope locked/ --purpose A",
        "echo a >> locked/a.txt; git commit -qam A",
    )
    .ok();
    work(&project, "b", "echo b >> src/a.txt; git commit -qam B").ok();
    project.sh("echo mine >> tests/a.py; git commit -qam Mine; git tag -f base; kaizafs worktree merge a").ok();
    work(&project, "b", "git rebase -q main").ok();
    project.sh("kaizafs worktree merge b && kaizafs verify --git base..HEAD").ok();
}

#[test]
fn a_new_worktree_has_the_ignored_files_and_its_own_python_code() {
    let project = project();
    project.sh(r#"python3 -m venv --without-pip .venv; echo '*' > .venv/.gitignore
        echo $PWD/src > $(echo .venv/lib/python*/site-packages)/project.pth
        printf '#!%s\nimport place; print(place.NAME)\n' $PWD/.venv/bin/python > .venv/bin/tool; chmod +x .venv/bin/tool
        echo 'NAME = "main"' > src/place.py; git add src; git commit -qm Python
        mkdir -p target/debug data; echo built > target/debug/x; truncate -s 100M data/huge
        printf 'PORT=80\nAPI_KEY=sk_live_0123456789abcdefghij\n' > .env"#).ok();
    let script = r#"sed -i s/main/worktree/ src/place.py; tool; cat target/debug/x .env; ls data; echo more >> target/debug/x"#;
    let ran = project.sh(&format!(". .venv/bin/activate; kaizafs run --worktree a --scope src/ --purpose Py -- sh -c '{script}'"));
    assert!(ran.ok().starts_with("worktree\nbuilt\nPORT=80"), "{ran:#?}");
    assert!(!ran.stdout.contains("huge") && !ran.stdout.contains("sk_live_0123"), "{ran:#?}");
    assert_eq!(project.read("target/debug/x"), "built\n");
    let drift = format!("kaizafs -C {} adopt --dry-run --json", root_of(&project, "a"));
    assert!(!project.sh(&drift).ok().contains("path"));
}

#[test]
fn submodules_large_files_and_line_ends_are_as_git_has_them() {
    let project = project();
    project.sh(r#"git clone -q . ../library; git -c protocol.file.allow=always submodule -q add $DIR/library vendor/library
        git lfs install --local --skip-repo; git lfs track '*.bin'; echo '*.bat eol=crlf' >> .gitattributes
        echo old | tee src/a.bin src/b.bin; seq 30 | sed 's/$/\r/' > src/x.bat; git add -A; git commit -qm Kinds"#).ok();
    work(&project, "a", "set -e; test -e vendor/library/src/a.txt; test -z \"$(git status --porcelain)\"
        echo new > src/a.bin; sed -i s/^2.$/two\\\\r/ src/x.bat; git commit -qam Kinds; echo newer > src/b.bin").ok();
    project.sh(r"sed -i 's/^20\r/twenty\r/' src/x.bat; git commit -qam Twenty; kaizafs worktree merge a").ok();
    let look =
        r"cat src/*.bin; grep -c $'\r' src/x.bat; grep -c ^t src/x.bat; git status --porcelain";
    assert_eq!(project.sh(look).ok(), "new\nnewer\n30\n2\n M src/b.bin");
}

#[test]
fn bad_names_get_an_error_and_leave_nothing() {
    let project = project();
    project.sh("git worktree add -q ../theirs; git branch kaizafs/taken").ok();
    let before = state(&project);
    for name in ["../x", "a/b", "-x", "''", "main", "x.lock", "theirs", "taken"] {
        project.sh(&format!("kaizafs run --worktree={name} -- true")).exits(2);
    }
    project.sh("kaizafs run --worktree a --scope src/ -- true").exits(2);
    for command in ["diff none", "merge none", "discard none", "discard theirs"] {
        project.sh(&format!("kaizafs worktree {command}")).exits(2);
    }
    assert_eq!(state(&project), before);
}
