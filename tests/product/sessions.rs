//! `kaizafs sessions`, and what a run's summary and a report say of a session.

use kaizafs::ledger::{Entry, Filter, Home, Outcome, ReachFacts, Tool};
use kaizafs::ops::Invocation;
use kaizafs::types::reach::Target;
use kaizafs::types::{Code, RelPath};
use serde_json::{Value, json};

use crate::support::Project;

fn newest(project: &Project) -> Value {
    let list = project.sh("kaizafs sessions --json").json();
    list.as_array().unwrap().last().unwrap().clone()
}

fn details(project: &Project) -> Value {
    project.sh(&format!("kaizafs sessions --json {}", newest(project)["id"])).json()
}

/// Adds entries to the ledger, which `make` derives from its newest write.
fn append(project: &Project, make: impl FnOnce(Entry) -> Vec<Entry>) {
    let invocation =
        Invocation::new(&project.root, Home::at(project.dir.join("kaiza")), None).unwrap();
    let workspace = invocation.workspace().unwrap();
    let newest = Filter { tool: Some(Tool::Write), last: Some(1), ..Filter::default() };
    let mut entries = make(workspace.query.entries(&newest).unwrap().remove(0));
    workspace.ledger.lock().unwrap().append(&mut entries).unwrap();
    workspace.signing.seal().unwrap();
}

#[test]
fn a_run_is_listed_with_all_that_it_did() {
    let project = Project::new();
    project.sh("kaizafs sessions").says("no run and no mount yet");
    let plan = project.approve_with("src/", "CHECKS: [test -d src]");
    let script = "echo three >> src/a.txt; rm src/old.rs; printf '\\0' > src/blob; touch src/gone
        rm src/gone; git add -A; git commit -qm Mend; echo x >> Cargo.toml; exit 3";
    project.sh(&format!("kaizafs run --plan {plan} -- /bin/bash -c \"{script}\"")).exits(3);

    let listed = newest(&project);
    assert_eq!(listed["counts"], json!({"files": 3, "commits": 1, "refusals": 1, "waiting": 1}));
    assert_eq!(json!([listed["program"], listed["status"]]), json!(["bash", 3]));
    let id = listed["id"].as_str().unwrap();
    let shown = project.sh(&format!("kaizafs sessions {}", &id[..6]));
    shown.says("exit 3").says(" Mend\n").says("Cargo.toml  OUT_OF_SCOPE");
    shown.says("src/a.txt  | +1 -0\n").says("src/old.rs | +0 -4 (removed)").says("binary");
    shown.says("3 files changed, +1 -4").says(&format!("undo --session {id}"));

    // A check has a session too, but it is not listed.
    project.sh(&format!("kaizafs plan close {plan}")).ok();
    let closed = details(&project);
    assert_eq!(json!([closed["id"], closed["checks"][0]["status"]]), json!([id, 0]));
    project.sh("kaizafs sessions 000000").exits(2).says("is not a session");
}

#[test]
fn every_worktree_is_covered_and_a_running_session_is_always_listed() {
    let (project, _) = Project::mounted("src/");
    let script = "echo x >> src/a.txt; git commit -qam Aside";
    project.sh("git worktree add -q ../side").ok();
    for purpose in ["First", "Second"] {
        let run = format!("kaizafs -C ../side run --scope src/ --purpose {purpose}");
        project.sh(&format!("{run} -- sh -c '{script}'")).ok();
    }
    let list = project.sh("kaizafs sessions -n 1");
    list.says("running  mount")
        .says("sh in side  Second  (1 file, 1 commit)")
        .says("-n lists more");
    assert_eq!(list.ok().lines().count(), 2);
}

#[test]
fn a_proposal_waits_in_the_session_that_wrote_it() {
    let project = Project::new();
    project.sh("kaizafs run -- kaizafs plan new --purpose Wider --scope tests/").ok();
    assert_eq!(details(&project)["proposals"], json!(["docs/planning/wider.md"]));
    project.sh("kaizafs review --reject docs/planning/wider.md").ok();
    assert_eq!(newest(&project)["counts"]["waiting"], 0);
}

#[test]
fn a_killed_session_is_not_running_even_before_its_end_is_recorded() {
    let project = Project::new();
    project.sh("git worktree add -q ../side").ok();
    let run = "kaizafs -C ../side run -- sh -c 'echo up; exec sleep 600'";
    project.sh(&format!("coproc {{ exec {run}; }}; read -u $COPROC; kill -9 $!; wait; true")).ok();
    assert!(crate::support::eventually(|| newest(&project)["state"] == "killed"));
    let before = newest(&project);
    project.sh("kaizafs -C ../side status").ok();
    assert_eq!(newest(&project), before);
}

#[test]
fn a_long_session_is_summed_up_once_and_goes_on_from_there() {
    let (project, _) = Project::mounted("src/");
    project.inside("echo 1 > src/first").ok();
    project.settle();
    append(&project, |model| {
        let path = |n| Some(RelPath::ROOT.join(format!("src/{n}")));
        (0..600).map(|n| Entry { path: path(n), ..model.clone() }).collect()
    });
    assert_eq!(newest(&project)["counts"]["files"], 601);
    project.inside("rm src/first; echo 2 > src/second; echo 3 > src/third").ok();
    let kept = "\"$KAIZA_HOME\"/workspaces/*/activity/*";
    for spoil in ["test -s", "truncate -s 100", "rm"] {
        project.sh(&format!("{spoil} {kept}")).ok();
        assert_eq!(newest(&project)["counts"]["files"], 602, "{spoil}");
    }
}

#[test]
fn a_report_has_one_row_for_an_extended_plan_and_says_what_it_reached() {
    let project = Project::new();
    let first = project.approve("src/");
    project.sh(&format!("kaizafs run --plan {first} -- sh -c 'echo x >> src/a.txt'")).ok();
    append(&project, |Entry { session, plan_hash, .. }| {
        let reach = |target: Value, count, code: Option<Code>| {
            let target: Target = serde_json::from_value(target).unwrap();
            let result = if code.is_some() { Outcome::Refused } else { Outcome::Ok };
            let session = session.clone();
            Entry { session, plan_hash, count, code, result, ..Entry::new(Tool::Reach) }
                .with(ReachFacts { target: Some(target), waits: false })
        };
        vec![
            reach(json!({"secret": ".env"}), None, None),
            reach(json!({"secret": ".env"}), Some(4), None),
            reach(json!({"branch": "fix/login"}), None, None),
            reach(json!({"branch": "main"}), None, Some(Code::PushNotAllowed)),
        ]
    });
    for more in ["tests/", "--allow-push 'fix/*'"] {
        project.sh(&format!("kaizafs plan extend --yes {first} {more}")).ok();
    }
    let report = project.sh(&format!("kaizafs report {first}"));
    report.says("### Plans (1)").says("after 2 earlier plans").says("Push: `fix/*`");
    report.says("| secret | `.env` | given | 5 |").says("| branch | `fix/login` | pushed | 1 |");
    report.says("| branch | `main` | **refused** | 1 |");
    let id = &newest(&project)["id"];
    project.sh(&format!("kaizafs sessions {id}")).says("given:     secret .env x5");
}

#[test]
fn the_log_has_one_line_for_a_git_step() {
    let project = Project::new();
    let script = "git switch -qc many; for n in $(seq 30); do echo $n > src/$n; done
        git add src; git commit -qm Many; git switch -q -";
    project.sh(&format!("kaizafs run --scope src/ --purpose P -- sh -c '{script}'")).ok();
    let count = |options: &str, text: &str| {
        project.sh(&format!("kaizafs log {options}")).ok().matches(text).count()
    };
    assert_eq!(count("", "git step: 30 paths (src/1, src/10,"), 1);
    assert_eq!([count("", "write src/"), count("", "delete")], [30, 0]);
    assert_eq!([count("--unfold", "delete src/"), count("--json", "\"delete\"")], [30, 30]);
    assert_eq!(count("--path src/7", "delete src/7"), 1);
}

#[test]
fn line_counts_are_of_a_sessions_own_work_and_a_diff_takes_several_paths() {
    let (project, _) = Project::mounted("src/, tests/");
    project.inside("echo agent >> src/a.txt; mv tests/a.py tests/moved.py; rm src/old.rs").ok();
    project.settle();
    project.sh("sed -i '1i person' src/a.txt").ok();
    project.inside("echo again >> src/a.txt").ok();
    project.unmount();
    let stat = |paths: &str| project.sh(&format!("kaizafs diff --last --stat {paths}"));
    assert_eq!(stat("--json").json(), details(&project)["files"]);
    assert_eq!(
        stat("src/a.txt tests/moved.py").ok().trim(),
        "src/a.txt      | +2 -0\n tests/moved.py | +1 -0 (added)\n 2 files changed, +3 -0"
    );
    let patch = project.sh("cd src; kaizafs diff --last old.rs ../tests").ok();
    assert_eq!(patch.matches("diff --git").count(), 3, "{patch}");
    stat("docs").says("0 files changed");
    stat("src /etc").exits(2).says("outside the workspace");
}

#[test]
fn a_run_that_changed_nothing_offers_no_undo() {
    let project = Project::new();
    let run =
        |script| project.sh(&format!("kaizafs run --scope src/ --purpose P -- sh -c '{script}'"));
    for script in [
        "touch src/a.txt; git status",
        "mkdir src/d; echo x > src/d/x; rm -r src/d",
        "echo x >> src/a.txt; git checkout src/a.txt",
    ] {
        let ran = run(script);
        assert!(!ran.says("changed 0 files").stderr.contains("undo"), "{script}");
    }
    run("mkdir src/d").says("to undo it");
}
